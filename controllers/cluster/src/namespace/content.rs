//! Deletes what a namespace holds, and counts what is left.

use std::collections::{BTreeMap, BTreeSet};

use kcm_client::{ApiResource, Catalog, Error};
use kcm_informer::{Cached, Meta, Typed};
use kcm_model::Namespace;
use kcm_runtime::{DeleteOptions, Propagation, Result, Writer};

use crate::garbage::Ending;
use crate::listing::list_metadata;

const DELETES_AT_ONCE: usize = 100;
const METHOD_NOT_ALLOWED: Option<i32> = Some(405);

/// What a sweep has left behind.
#[derive(Default)]
pub(super) struct Remains {
    /// Counts by `resource.group`.
    pub objects: BTreeMap<String, usize>,
    pub finalizers: BTreeMap<String, usize>,
    /// Why some kinds could not be emptied or seen.
    pub failures: BTreeSet<String>,
    /// Pods go first, so that none runs on after the NetworkPolicies and the like that confine it.
    pub waits_for_pods: bool,
}

/// The objects of one kind.
#[derive(Default)]
struct Stock {
    count: usize,
    finalizers: BTreeMap<String, usize>,
    needs_delete: bool,
}

impl Stock {
    fn add(&mut self, object: &Meta) {
        self.count += 1;
        self.needs_delete |= needs_delete(object);
        object
            .finalizers
            .iter()
            .for_each(|finalizer| *self.finalizers.entry(finalizer.to_string()).or_default() += 1);
    }
}

/// A second delete lifts the garbage collector's finalizers, and ends a first that broke off.
fn needs_delete(object: &Meta) -> bool {
    let is_held = |grace_seconds| {
        Ending::asked_by(object).is_none() && (grace_seconds > 0 || !object.finalizers.is_empty())
    };
    !object.deletion.is_some_and(|deletion| is_held(deletion.grace_seconds))
}

impl Remains {
    /// Returns `false` if the namespace turns out to be gone, or to be a new one of the same name.
    pub fn sweep(&mut self, catalog: &Catalog, namespace: &Meta, writer: &mut Writer<'_>) -> Result<bool> {
        let deletable = catalog
            .resources()
            .iter()
            .filter(|api| api.preferred && api.namespaced && api.supports(&["delete"]));
        let (pods, others): (Vec<_>, Vec<_>) = deletable.partition(|api| &*api.name == "pods");
        let is_same = self.sweep_kinds(&pods, namespace, writer)?;
        self.waits_for_pods = !self.objects.is_empty() || !self.failures.is_empty();
        Ok(is_same && (self.waits_for_pods || self.sweep_kinds(&others, namespace, writer)?))
    }

    fn sweep_kinds(
        &mut self,
        kinds: &[&ApiResource],
        namespace: &Meta,
        writer: &mut Writer<'_>,
    ) -> Result<bool> {
        let (name, mut to_delete) = (&namespace.key.name, Vec::new());
        for (&api, stock) in kinds.iter().zip(list(kinds, name, writer)) {
            match stock {
                Ok(stock) if stock.needs_delete => to_delete.push(api),
                Err(error) if error.code() == METHOD_NOT_ALLOWED => to_delete.push(api),
                stock => self.count(api, stock),
            }
        }
        let mut emptied = Vec::new();
        for api in to_delete {
            // Deleting a collection has no precondition, so this is checked as late as can be.
            if writer
                .find::<Meta>(&Namespace::RESOURCE, &namespace.key)?
                .is_none_or(|fresh| fresh.uid != namespace.uid)
            {
                return Ok(false);
            }
            match delete(api, name, writer) {
                Ok(()) => emptied.push(api),
                Err(error) => self.fail(api, &error),
            }
        }
        emptied.iter().zip(list(&emptied, name, writer)).for_each(|(api, stock)| self.count(api, stock));
        Ok(true)
    }

    fn count(&mut self, api: &ApiResource, stock: Result<Stock, Error>) {
        match stock {
            Ok(Stock { count: 0, .. }) => {}
            Ok(Stock { count, finalizers, .. }) => {
                self.objects.insert(format!("{}.{}", api.resource.plural, api.resource.group()), count);
                finalizers
                    .into_iter()
                    .for_each(|(name, count)| *self.finalizers.entry(name).or_default() += count);
            }
            // A kind that can never be listed would hold every namespace for good.
            Err(error) if error.code() == METHOD_NOT_ALLOWED => {}
            Err(error) => self.fail(api, &error),
        }
    }

    fn fail(&mut self, api: &ApiResource, error: &Error) {
        self.failures.insert(format!("{}: {error}", api.name));
    }
}

fn list(kinds: &[&ApiResource], namespace: &str, writer: &Writer<'_>) -> Vec<Result<Stock, Error>> {
    writer.survey(kinds.iter().map(|api| list_metadata(api, namespace)), |_, stock: &mut Stock, object| {
        Meta::decode(object).map(|object| stock.add(&object))
    })
}

fn delete(api: &ApiResource, namespace: &str, writer: &mut Writer<'_>) -> Result<(), Error> {
    if api.supports(&["deletecollection"]) {
        match writer.delete_collection(&api.resource, namespace) {
            Err(error) if error.code() == METHOD_NOT_ALLOWED => {}
            outcome => return outcome,
        }
    }
    let singles = match writer.list::<Meta>(list_metadata(api, namespace), needs_delete) {
        Err(error) if error.code() == METHOD_NOT_ALLOWED => return Ok(()),
        singles => singles?,
    };
    let options = DeleteOptions { propagation: Some(Propagation::Background), ..DeleteOptions::default() };
    let batches = singles.chunks(DELETES_AT_ONCE).map(Vec::from_iter);
    let outcomes: Vec<_> =
        batches.flat_map(|batch| writer.delete_all_with(&api.resource, &batch, options)).collect();
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
}
