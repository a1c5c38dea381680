//! Taking disks off a node.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use kcm_common::outcomes::all;
use kcm_informer::{Cached, Typed};
use kcm_model::Node;
use kcm_model::storage::VolumeAttachment;
use kcm_runtime::{Result, Writer};

use super::attempts::Attempts;
use super::plan::UNMOUNT_LIMIT;
use super::volumes::UniqueName;
use super::{Attacher, RECHECK, Round, metrics};

impl Attacher {
    /// Why a disk that no pod needs goes even if it is mounted, in the words of the metric.
    pub(super) fn force(
        &self,
        round: &mut Round<'_>,
        unneeded_since: Instant,
        is_mounted: bool,
    ) -> Option<&'static str> {
        if round.node.as_ref().is_some_and(|node| node.is_out_of_service()) {
            return Some("out-of-service");
        }
        if !is_mounted || !self.forces_on_timeout || round.node.as_ref().is_some_and(|node| node.ready) {
            return None;
        }
        let left = UNMOUNT_LIMIT.checked_sub(unneeded_since.elapsed());
        left.into_iter().for_each(|left| round.wake_in(left));
        left.is_none().then_some("timeout")
    }

    /// The server must confirm the node, since a stale cache would hide that a disk has been mounted again.
    pub(super) fn detach(
        &self,
        round: &mut Round<'_>,
        disks: &[(&UniqueName, &Arc<VolumeAttachment>, Option<&str>)],
        attempts: &mut Attempts,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        if disks.is_empty() {
            return Ok(());
        }
        let fresh = self.nodes.read_fresh_as::<Node>(round.key).context("cannot read the node")?;
        let state = |node: &Node, disk: &UniqueName| {
            let is_listed = node.volumes_attached.iter().any(|volume| volume.name == disk.0);
            (
                node.ready,
                node.is_out_of_service(),
                is_listed,
                node.volumes_in_use.iter().any(|mounted| *mounted == disk.0),
            )
        };
        all(disks.iter().map(|&(disk, attachment, force)| {
            if fresh.as_ref().map(|node| state(node, disk))
                != round.node.as_ref().map(|node| state(node, disk))
            {
                round.wake_in(RECHECK);
                return Ok(());
            }
            attempts.begin_detaching(disk, self.resolver.is_migrated(attachment));
            writer
                .delete(&VolumeAttachment::RESOURCE, attachment.meta(), Default::default())
                .inspect_err(|_| attempts.fail_detaching(disk))
                .context("cannot delete a VolumeAttachment")?;
            metrics::count_detach(force);
            Ok(())
        }))
    }
}
