//! Keeps claims, volumes and VolumeAttributesClasses from going while they are in use, each by a finalizer.

pub mod claims;
pub mod classes;
pub mod volumes;

use std::sync::Arc;

use anyhow::Context;
use kcm_common::metadata::finalizers;
use kcm_common::outcomes::{STALE_PAUSE, all, unless_gone};
use kcm_informer::{Cached, Document, Index, Indexed, Informer, Meta, ObjectKey, View};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};

type Batch<V> = Vec<Arc<Document<V>>>;

/// What is particular to one kind.
trait Guard: Send + Sync + 'static {
    type View: View;
    const FINALIZER: &str;

    /// Going by the caches.
    fn is_in_use(&self, object: &Document<Self::View>) -> bool;

    /// Keeps those objects of a namespace that the server confirms to be unused.
    fn confirm(&self, _namespace: &str, _unused: &mut Batch<Self::View>, _writer: &Writer<'_>) -> Result<()> {
        Ok(())
    }
}

/// A key is a namespace, so that one fresh read serves all that is being deleted there.
fn key_of(object: &Meta) -> ObjectKey {
    ObjectKey::new("", &object.key.namespace)
}

/// Files the objects that lack the finalizer and should have it, or the reverse.
struct Unsettled<G>(std::marker::PhantomData<G>);

impl<G: Guard> Index<Document<G::View>> for Unsettled<G> {
    type Value = ObjectKey;

    fn values(object: &Document<G::View>) -> impl Iterator<Item = ObjectKey> {
        let meta = object.meta();
        (meta.has_finalizer(G::FINALIZER) == meta.is_terminating()).then(|| key_of(meta)).into_iter()
    }
}

struct Protector<G: Guard> {
    guard: G,
    unsettled: Indexed<Document<G::View>, Unsettled<G>>,
}

fn protect<G: Guard>(
    builder: TaskBuilder<ObjectKey>,
    own: &Informer<Document<G::View>>,
    guard: G,
) -> Box<dyn AnyController> {
    let builder = builder.watches(own, |change| Vec::from_iter(Unsettled::<G>::values(change.object())));
    Box::new(builder.build(Protector { guard, unsettled: own.index() }))
}

impl<G: Guard> Task for Protector<G> {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let (mut unused, bare): (Batch<_>, Batch<_>) =
            self.unsettled.get(key).into_iter().partition(|object| object.meta().is_terminating());
        unused.retain(|object| !self.guard.is_in_use(object));
        let suspected = unused.len();
        if suspected > 0 {
            self.guard
                .confirm(&key.name, &mut unused, writer)
                .context("cannot ask the server what is in use")?;
        }
        all(bare.iter().chain(&unused).map(|object| {
            let changes = finalizers(object.meta(), G::FINALIZER, !object.meta().is_terminating());
            unless_gone(writer.update_sections(object, None, &[(&["metadata"], &changes)]))
        }))?;
        Ok(Next::earliest([(unused.len() < suspected).then_some(STALE_PAUSE)]))
    }
}
