//! Decides a dependent's fate from the standing of its owners.

use anyhow::Context;
use kcm_informer::{Kind, Meta, OwnerReference};
use kcm_runtime::{DeleteOptions, Next, Propagation, Result, Writer};

use super::graph::{self, Ending, Node};
use super::keys::Owner;
use super::owners::{FILLING_RECHECK, Standing};
use super::{Collector, patches};

#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Keep,
    /// It has a live owner, and loses its references to the others.
    Release,
    Delete(Propagation),
}

fn decide(object: &Meta, owners: &[Standing], has_dependents: impl FnOnce() -> bool) -> Fate {
    let is_unknown = owners.contains(&Standing::Unserved) || owners.contains(&Standing::Unaddressable);
    if is_unknown || owners.iter().all(|&owner| owner == Standing::Alive) {
        Fate::Keep
    } else if owners.contains(&Standing::Alive) {
        Fate::Release
    } else if owners.contains(&Standing::Waiting) && has_dependents() {
        Fate::Delete(Propagation::Foreground)
    } else {
        Fate::Delete(match Ending::asked_by(object) {
            Some(Ending::Orphan) => Propagation::Orphan,
            Some(Ending::Foreground) => Propagation::Foreground,
            None => Propagation::Background,
        })
    }
}

impl Collector {
    pub(super) fn collect(&self, Node { kind, meta }: &Node, writer: &mut Writer<'_>) -> Result<Next> {
        match self.settle(kind, meta, writer) {
            Err(error) if error.downcast_ref().is_some_and(patches::is_outdated) => {
                patches::reread(kind, meta, writer)?
                    .map_or(Ok(Next::Idle), |fresh| self.settle(kind, &fresh, writer))
            }
            outcome => outcome,
        }
    }

    fn settle(&self, kind: &Kind, object: &Meta, writer: &mut Writer<'_>) -> Result<Next> {
        if object.is_terminating() {
            return Ok(Next::Idle);
        }
        let kinds = self.discovery.kinds();
        let standing = |reference: &OwnerReference| {
            let owner = Owner::of(object, reference);
            self.standing(&kinds, &owner, writer).with_context(|| format!("cannot read the owner {owner}"))
        };
        let owners: Vec<_> = object.owners.iter().map(standing).collect::<Result<_>>()?;
        let is_loading =
            owners.contains(&Standing::Waiting) && kinds.iter().any(|kind| self.is_filling(kind, writer));
        match decide(object, &owners, || graph::has_dependent(&kinds, &object.uid, |_| true)) {
            Fate::Keep => {}
            Fate::Release => {
                let patch = patches::without_owners(object, |position| owners[position] != Standing::Alive);
                patches::unless_proved_gone(object, writer.patch(&kind.api.resource, &object.key, &patch))?;
            }
            // Whether it has dependents, which must then go before its owner, is not known yet.
            Fate::Delete(Propagation::Background | Propagation::Orphan) if is_loading => {
                return Ok(Next::After(FILLING_RECHECK));
            }
            Fate::Delete(propagation) => {
                let options = DeleteOptions {
                    only_unchanged: true,
                    propagation: Some(propagation),
                    grace_seconds: None,
                };
                writer.delete(&kind.api.resource, object, options)?;
            }
        }
        Ok(Next::Idle)
    }
}

#[cfg(test)]
mod tests {
    use Propagation::{Background, Foreground, Orphan};
    use Standing::{Alive, Gone, Unaddressable, Unserved, Waiting};

    use super::*;

    #[test]
    fn only_an_object_whose_owners_are_all_known_to_be_going_is_deleted() {
        for (owners, finalizer, has_dependents, expected) in [
            (&[][..], "", false, Fate::Keep),
            (&[Alive, Alive], "", false, Fate::Keep),
            (&[Gone, Unserved], "", false, Fate::Keep),
            (&[Waiting, Unaddressable], "", false, Fate::Keep),
            (&[Gone, Alive], "", false, Fate::Release),
            (&[Alive, Waiting], "", true, Fate::Release),
            (&[Gone, Gone], "", true, Fate::Delete(Background)),
            (&[Waiting], "", false, Fate::Delete(Background)),
            (&[Gone, Waiting], "orphan", true, Fate::Delete(Foreground)),
            (&[Gone], "orphan", true, Fate::Delete(Orphan)),
            (&[Gone], "foregroundDeletion", false, Fate::Delete(Foreground)),
        ] {
            let object = Meta { finalizers: [finalizer.into()].into(), ..Meta::default() };
            assert_eq!(decide(&object, owners, || has_dependents), expected, "{owners:?} {finalizer}");
        }
    }
}
