//! What to do about one disk on one node.

use std::time::Duration;

/// How long a kubelet that is not ready gets to unmount a disk.
pub const UNMOUNT_LIMIT: Duration = Duration::from_secs(360);

/// What a driver has done about a disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attachment {
    /// Its plugin has no VolumeAttachments.
    Unneeded,
    Missing,
    Attaching,
    Attached,
    Detaching,
}

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub is_needed: bool,
    pub attachment: Attachment,
    /// In the node's `volumesAttached`.
    pub is_listed: bool,
    /// In its `volumesInUse`, unless that is overruled.
    pub is_mounted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Nothing,
    Attach,
    List,
    Unlist,
    Detach,
}

impl Situation {
    /// A kubelet mounts only what is listed, so a disk is listed last and unlisted first.
    pub fn step(self) -> Step {
        use Attachment::{Attached, Attaching, Detaching, Missing, Unneeded};
        match (self.is_needed, self.attachment, self.is_listed) {
            (true, Attached | Unneeded, false) => Step::List,
            (_, Missing | Attaching | Detaching, true) if self.is_needed || !self.is_mounted => Step::Unlist,
            (true, Missing, false) => Step::Attach,
            (true, ..) => Step::Nothing,
            (false, ..) if self.is_mounted => Step::Nothing,
            (false, _, true) => Step::Unlist,
            (false, Attached | Attaching, false) => Step::Detach,
            (false, ..) => Step::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Attachment::{Attached, Attaching, Detaching, Missing, Unneeded};
    use super::*;

    #[test]
    fn nothing_is_detached_while_it_is_needed_listed_or_mounted() {
        for (is_needed, attachment, is_listed, is_mounted, expected) in [
            (true, Missing, false, false, Step::Attach),
            (true, Attaching, false, true, Step::Nothing),
            (true, Attached, false, false, Step::List),
            (true, Unneeded, false, false, Step::List),
            (true, Detaching, true, true, Step::Unlist),
            (true, Detaching, false, true, Step::Nothing),
            (false, Attached, true, true, Step::Nothing),
            (false, Attached, false, true, Step::Nothing),
            (false, Attached, true, false, Step::Unlist),
            (false, Unneeded, true, false, Step::Unlist),
            (false, Attached, false, false, Step::Detach),
            (false, Attaching, false, false, Step::Detach),
            (false, Detaching, false, false, Step::Nothing),
        ] {
            let situation = Situation { is_needed, attachment, is_listed, is_mounted };
            assert_eq!(situation.step(), expected, "{situation:?}");
        }
    }
}
