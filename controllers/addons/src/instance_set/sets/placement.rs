//! Where the Instances of a set are, and where new ones go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use kcm_client::Request;
use kcm_informer::{Cached, Factory, Meta, Typed};
use kcm_runtime::{Clusters, Reach, Remote, Result, Site, Writer};

use crate::instance_set::children::{Children, Kind};
use crate::instance_set::model::keys;
use crate::instance_set::model::name::Name;
use crate::instance_set::model::views::{Instance, InstanceSet};
use crate::instance_set::parent::{Parent, Stale};

/// The Instances of every cluster.
pub struct Atlas {
    pub home: Children<Instance>,
    places: BTreeMap<String, Place>,
}

enum Place {
    Home,
    Away(Remote<Instance>, Children<Instance>),
    Disabled,
}

/// One of a set's clusters.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    /// Empty for a set without placement.
    pub context: &'a str,
    remote: Option<&'a Remote<Instance>>,
}

/// An Instance in a cluster that is in reach.
pub struct Found<'a> {
    pub spot: Spot<'a>,
    pub instance: Arc<Instance>,
}

/// What is known of the Instances of one set.
#[derive(Default)]
pub struct Census<'a> {
    pub found: Vec<Found<'a>>,
    /// Those that may exist in a cluster that is out of reach.
    pub remembered: BTreeSet<Name>,
    /// Why each such cluster is.
    pub lost: BTreeMap<&'a str, String>,
    /// Whether a cluster is about to be either in reach or out of it.
    pub is_early: bool,
    /// A context that the operator has not configured.
    pub unknown: Option<&'a str>,
    /// The entries of the placement. One that cannot be written to is `None`.
    targets: Vec<(&'a str, Option<Spot<'a>>)>,
    reached: Vec<Spot<'a>>,
}

impl Atlas {
    pub fn new(factory: &Factory, clusters: &Clusters) -> Result<Self> {
        let place = |site: &Site| match site {
            Site::Home => anyhow::Ok(Place::Home),
            Site::Disabled => Ok(Place::Disabled),
            Site::Member(member) => {
                let remote = Remote::new(member)?;
                let children = Children::new(remote.informer().clone());
                Ok(Place::Away(remote, children))
            }
        };
        let places = clusters
            .sites()
            .map(|(context, site)| Ok((context.to_owned(), place(site)?)))
            .collect::<Result<_>>()?;
        Ok(Self { home: Children::new(factory.informer()?), places })
    }

    pub fn remotes(&self) -> impl Iterator<Item = &Remote<Instance>> {
        self.places
            .values()
            .filter_map(|place| if let Place::Away(remote, _) = place { Some(remote) } else { None })
    }

    /// `elsewhere` gathers the names that have been found since a cluster was lost, and so are not in it.
    pub fn census<'a>(
        &'a self,
        set: &'a InstanceSet,
        parent: &Parent<'_>,
        elsewhere: &mut BTreeSet<Name>,
    ) -> Census<'a> {
        let mut contexts = contexts_of(set);
        if contexts.is_empty() {
            contexts.push("");
        }
        let (mut census, mut seen, mut is_blind) = (Census::default(), BTreeMap::new(), false);
        for context in contexts {
            let spot = *seen.entry(context).or_insert_with(|| {
                let (remote, children) =
                    match self.places.get(context).or(context.is_empty().then_some(&Place::Home)) {
                        Some(Place::Home) => (None, &self.home),
                        Some(Place::Away(remote, children)) => (Some(remote), children),
                        Some(Place::Disabled) => return None,
                        None => {
                            census.unknown = Some(context);
                            return None;
                        }
                    };
                // Asked first: a cache that is in reach by then was whole when it was read.
                let (spot, reach) =
                    (Spot { context, remote }, remote.map_or(Reach::Following, Remote::reach));
                is_blind |= reach != Reach::Following && !children.informer.has_synced();
                census.add(spot, reach, children.of(parent))
            });
            census.targets.push((context, spot));
        }
        if is_blind {
            elsewhere.extend(census.found.iter().map(Found::name));
            let earlier = set.status.current_revisions.plain().unwrap_or_default();
            census.remembered.extend(
                earlier.keys().map(|name| Name::from(name.as_str())).filter(|name| !elsewhere.contains(name)),
            );
        } else {
            elsewhere.clear();
        }
        for found in &census.found {
            census.remembered.remove(&found.name());
        }
        census
    }
}

/// Empty for a set without placement.
pub fn contexts_of(set: &InstanceSet) -> Vec<&str> {
    let placement = set.annotations.get(keys::PLACEMENT).unwrap_or_default();
    placement.split(',').map(str::trim).filter(|context| !context.is_empty()).collect()
}

impl Spot<'_> {
    /// Calls `work` with a writer for this cluster.
    pub fn write<R>(
        &self,
        writer: &mut Writer<'_>,
        work: impl FnOnce(&mut Writer<'_>) -> Result<R>,
    ) -> Result<R> {
        match self.remote {
            Some(remote) => {
                writer.abroad(remote, work).with_context(|| format!("in cluster {}", self.context))
            }
            None => work(writer),
        }
    }
}

impl Found<'_> {
    pub fn at_home(instance: Arc<Instance>) -> Self {
        Self { spot: Spot { context: "", remote: None }, instance }
    }

    pub fn name(&self) -> Name {
        self.instance.meta().key.name.as_str().into()
    }
}

impl<'a> Census<'a> {
    fn add(&mut self, spot: Spot<'a>, reach: Reach, instances: Vec<Arc<Instance>>) -> Option<Spot<'a>> {
        let found = instances.into_iter().map(|instance| Found { spot, instance });
        match reach {
            // Two contexts can both be the control cluster.
            Reach::Following
                if spot.remote.is_none() && self.reached.iter().any(|other| other.remote.is_none()) =>
            {
                return Some(spot);
            }
            Reach::Following => {
                self.found.extend(found);
                self.reached.push(spot);
                return Some(spot);
            }
            Reach::Pending => self.is_early = true,
            Reach::Lost(reason) => drop(self.lost.insert(spot.context, reason)),
        }
        self.remembered.extend(found.map(|found| found.name()));
        None
    }

    fn entry_for(&self, name: &Name) -> Option<&(&'a str, Option<Spot<'a>>)> {
        self.targets.get(usize::try_from(name.ordinal()?).ok()?.checked_rem(self.targets.len())?)
    }

    /// Where a new Instance goes, if it can.
    pub fn target(&self, name: &Name) -> Option<Spot<'a>> {
        self.entry_for(name)?.1
    }

    /// Whether an Instance that was not found may exist all the same.
    pub fn doubts(&self, name: &Name) -> bool {
        self.remembered.contains(name)
            || self.entry_for(name).is_some_and(|(context, _)| self.lost.contains_key(context))
    }

    /// Fails unless the other clusters have the Instances as they are cached. The loss of one can go unnoticed for a
    /// minute, so this comes before whatever takes a member away.
    pub fn confirm(&self, parent: &Parent<'_>, writer: &mut Writer<'_>) -> Result<()> {
        for spot in self.reached.iter().filter(|spot| spot.remote.is_some()) {
            // A name that is too long for a label would be refused in a selector.
            let request = Request::get(Instance::RESOURCE.collection(parent.namespace()));
            let request = match parent.name().len() {
                ..64 => request.query("labelSelector", format_args!("{}={}", keys::SET_NAME, parent.name())),
                _ => request,
            };
            let is_child = |instance: &Meta| Kind::Set.parent_of(instance).as_ref() == Some(&parent.meta.key);
            let fresh = spot.write(writer, |writer| Ok(writer.list::<Meta>(request, is_child)?))?;
            let cached = self
                .found
                .iter()
                .filter(|found| found.spot.context == spot.context)
                .map(|found| found.instance.meta());
            let versions = |all: &mut dyn Iterator<Item = &Meta>| {
                BTreeSet::from_iter(all.map(|meta| meta.version.as_str().to_owned()))
            };
            ensure!(versions(&mut fresh.iter()) == versions(&mut { cached }), Stale);
        }
        Ok(())
    }
}
