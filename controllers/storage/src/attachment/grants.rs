//! A node's side of the exclusion: asking for a disk, and giving it back.

use std::collections::HashSet;

use kcm_common::notices::Notices;
use kcm_informer::{Freshness, Typed};
use kcm_model::Pod;
use kcm_runtime::Writer;

use super::exclusion::refusal;
use super::volumes::UniqueName;
use super::{Attacher, Disks, FAILED, POLL, Round};

impl Attacher {
    /// Lets other nodes have the disks that this one certainly lacks, and leaves to the caches those that they show.
    pub(super) fn settle_grants(&self, round: &Round<'_>, disks: &Disks, in_doubt: &mut HashSet<UniqueName>) {
        let (name, is_needed) = (round.key.name.as_str(), |disk: &_| round.needs.disks.contains_key(disk));
        let is_cached = |disk: &_| disks.get(disk).is_some_and(Option::is_some);
        let is_absent = |disk: &UniqueName| {
            disk.attachment_on(name).is_none_or(|key| matches!(self.attachments.read_fresh(&key), Ok(None)))
        };
        in_doubt.retain(|disk| !is_cached(disk) && (is_needed(disk) || !is_absent(disk)));
        let is_untraceable = |disk: &_| {
            disks.get(disk).and_then(Option::as_ref).is_some_and(|own| self.resolver.disk_of(own).is_none())
        };
        disks.keys().filter(|disk| is_untraceable(disk)).for_each(|disk| self.exclusion.hold(disk, name));
        self.exclusion.settle(name, |disk| {
            !in_doubt.contains(disk)
                && !is_untraceable(disk)
                && (!is_needed(disk) || round.is_listed(disk) || is_cached(disk))
        });
    }

    pub(super) fn may_have(
        &self,
        round: &mut Round<'_>,
        disk: &UniqueName,
        notices: &mut Notices,
        writer: &Writer<'_>,
    ) -> bool {
        let Some(need) = round.needs.disks.get(disk).filter(|need| need.is_exclusive()) else { return true };
        let Err(others) = self.exclusion.request(disk, &round.key.name) else { return true };
        let users =
            others.iter().filter_map(|other| self.resolver.needs(&self.pods.get(other)).disks.remove(disk));
        let users = Vec::from_iter(users.flat_map(|need| need.pods));
        need.pods.iter().for_each(|pod| {
            notices.warn_on(writer, &Pod::RESOURCE, &pod.meta, FAILED, &refusal(&need.name, pod, &users))
        });
        round.wake_in(POLL);
        false
    }
}
