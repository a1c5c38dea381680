//! Times the attaching and detaching on one node.

use std::collections::HashMap;
use std::time::Instant;

use super::Disks;
use super::volumes::{Need, UniqueName};
use crate::operations::record_attempt;

/// Since when the drivers have been at work on each disk.
#[derive(Default)]
pub struct Attempts {
    /// With why the attempt before has failed.
    attaching: HashMap<UniqueName, (Instant, Option<String>)>,
    /// With whether the disk is a migrated one.
    detaching: HashMap<UniqueName, (Instant, bool)>,
}

impl Attempts {
    pub fn begin_attaching(&mut self, disk: &UniqueName) {
        self.attaching.insert(disk.clone(), (Instant::now(), None));
    }

    /// The next attempt begins where one fails.
    pub fn end_attaching(&mut self, disk: &UniqueName, need: &Need, failure: Option<&str>) {
        let (mut since, last) = self.attaching.remove(disk).unwrap_or_else(|| (Instant::now(), None));
        let is_attached = failure.is_none();
        if is_attached || failure != last.as_deref() {
            record_attempt("volume_attach", &disk.plugin(), need.is_migrated(), is_attached, since.elapsed());
            since = Instant::now();
        }
        if let Some(failure) = failure {
            self.attaching.insert(disk.clone(), (since, Some(failure.to_owned())));
        }
    }

    pub fn begin_detaching(&mut self, disk: &UniqueName, is_migrated: bool) {
        self.detaching.insert(disk.clone(), (Instant::now(), is_migrated));
    }

    pub fn fail_detaching(&mut self, disk: &UniqueName) {
        if let Some((since, is_migrated)) = self.detaching.remove(disk) {
            record_attempt("volume_detach", &disk.plugin(), is_migrated, false, since.elapsed());
        }
    }

    /// Ends the detaching of disks that have no attachment any more.
    pub fn settle(&mut self, disks: &Disks) {
        self.attaching.retain(|disk, _| disks.contains_key(disk));
        let is_detached = |disk: &UniqueName, _: &mut _| disks.get(disk).is_none_or(Option::is_none);
        for (disk, (since, is_migrated)) in self.detaching.extract_if(is_detached) {
            record_attempt("volume_detach", &disk.plugin(), is_migrated, true, since.elapsed());
        }
    }
}
