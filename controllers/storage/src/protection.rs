//! Keeps claims, volumes and VolumeAttributesClasses from going while they are in use, each by a finalizer.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context;
use compact_str::CompactString;
use kcm_client::{Client, Request};
use kcm_common::metadata::finalizers;
use kcm_common::outcomes::{STALE_PAUSE, all, unless_gone};
use kcm_common::pods::indexes::ByClaim;
use kcm_informer::{
    Cached, Change, Document, Factory, Index, Indexed, Informer, Meta, ObjectKey, Typed, View,
};
use kcm_model::storage::{PersistentVolume, PersistentVolumeView, VolumeAttributesClassView};
use kcm_model::{PersistentVolumeClaim as Claim, PersistentVolumeClaimView, Pod, PodVolume};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};

/// The name of the service account that protects claims.
pub const CLAIMS_COMPONENT: &str = "pvc-protection-controller";
/// Likewise for volumes.
pub const VOLUMES_COMPONENT: &str = "pv-protection-controller";
/// Likewise for VolumeAttributesClasses.
pub const CLASSES_COMPONENT: &str = "volumeattributesclass-protection-controller";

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

struct ClaimGuard(Indexed<Pod, ByClaim>);

/// The claims that a pod keeps, with whether it has to own one for that. One that has no node has mounted nothing.
fn held_by(pod: &Pod) -> impl Iterator<Item = (&str, bool)> {
    let is_shut_down = pod.meta.deletion.is_some_and(|deletion| deletion.grace_seconds == 0);
    pod.ties().volumes.iter().filter(|_| !pod.node_name.is_empty()).filter_map(move |volume| match volume {
        PodVolume::Claim(name) => Some((name.as_str(), false)),
        PodVolume::Ephemeral(name) if !is_shut_down => Some((name.as_str(), true)),
        _ => None,
    })
}

impl Guard for ClaimGuard {
    type View = PersistentVolumeClaimView;
    const FINALIZER: &str = "kubernetes.io/pvc-protection";

    fn is_in_use(&self, claim: &Claim) -> bool {
        let meta = claim.meta();
        let holds = |pod: &Arc<Pod>| {
            held_by(pod).any(|(name, must_own)| {
                name == meta.key.name && (!must_own || meta.is_controlled_by(&pod.meta))
            })
        };
        self.0.get(&meta.key).iter().any(holds)
    }

    fn confirm(&self, namespace: &str, unused: &mut Batch<Self::View>, writer: &Writer<'_>) -> Result<()> {
        let pods = writer.list::<Pod>(Request::get(Pod::RESOURCE.collection(namespace)), |pod| {
            held_by(pod).next().is_some()
        })?;
        let held = pods
            .iter()
            .flat_map(|pod| held_by(pod).map(|(name, must_own)| (name, must_own.then_some(&*pod.meta.uid))));
        let held: HashSet<_> = held.collect();
        unused.retain(|claim| {
            let (name, owner) =
                (claim.meta().key.name.as_str(), claim.meta().controller().map(|owner| owner.uid.as_str()));
            !held.contains(&(name, None)) && !held.contains(&(name, owner))
        });
        Ok(())
    }
}

/// The controller that protects claims.
pub fn claims_controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (claims, pods) = (factory.informer::<Claim>()?, factory.informer::<Pod>()?);
    let known = claims.clone();
    let builder = TaskBuilder::new(CLAIMS_COMPONENT, "pvcprotection", client).watches(&pods, move |change| {
        let states = [Some(change.object()), change.previous()].into_iter().flatten();
        let mut claims = states.flat_map(|pod| ByClaim::values(pod)).filter_map(|key| known.get(&key));
        claims.find(|claim| claim.meta().is_terminating()).map(|claim| key_of(claim.meta()))
    });
    Ok(protect(builder, &claims, ClaimGuard(pods.index())))
}

/// The write carries the volume's version, so the server checks what the cache says.
struct VolumeGuard(Informer<Claim>);

impl Guard for VolumeGuard {
    type View = PersistentVolumeView;
    const FINALIZER: &str = "kubernetes.io/pv-protection";

    fn is_in_use(&self, volume: &PersistentVolume) -> bool {
        // The phase follows a binding by a moment.
        let claim = volume
            .claim
            .as_ref()
            .and_then(|own| self.0.get(&own.key()).filter(|claim| own.uid == *claim.meta().uid));
        let is_being_bound =
            claim.is_some_and(|claim| claim.phase == "Bound" && claim.volume_name == volume.meta().key.name);
        volume.phase == "Bound" || is_being_bound
    }
}

/// The controller that protects volumes.
pub fn volumes_controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let claims = factory.informer::<Claim>()?;
    let builder = TaskBuilder::new(VOLUMES_COMPONENT, "pvprotection", client)
        .watches(&claims, |change| matches!(change, Change::Deleted { .. }).then(|| ObjectKey::new("", "")));
    Ok(protect(builder, &factory.informer()?, VolumeGuard(claims)))
}

struct ByAttributeClass;

impl Index<Claim> for ByAttributeClass {
    type Value = CompactString;

    fn values(claim: &Claim) -> impl Iterator<Item = CompactString> {
        claim.attribute_classes.iter().cloned()
    }
}

impl Index<PersistentVolume> for ByAttributeClass {
    type Value = CompactString;

    fn values(volume: &PersistentVolume) -> impl Iterator<Item = CompactString> {
        Some(volume.attribute_class.clone()).filter(|name| !name.is_empty()).into_iter()
    }
}

struct ClassGuard(Indexed<Claim, ByAttributeClass>, Indexed<PersistentVolume, ByAttributeClass>);

fn has_class<T>(object: &T) -> bool
where
    ByAttributeClass: Index<T>,
{
    ByAttributeClass::values(object).next().is_some()
}

impl Guard for ClassGuard {
    type View = VolumeAttributesClassView;
    const FINALIZER: &str = "kubernetes.io/vac-protection";

    fn is_in_use(&self, class: &Document<Self::View>) -> bool {
        let name = &class.meta().key.name;
        let claims = self.0.view().count(name);
        claims + self.1.view().count(name) > 0
    }

    fn confirm(&self, _: &str, unused: &mut Batch<Self::View>, writer: &Writer<'_>) -> Result<()> {
        let claims = writer.list::<Claim>(Request::get(Claim::RESOURCE.collection("")), has_class)?;
        let volumes = writer
            .list::<PersistentVolume>(Request::get(PersistentVolume::RESOURCE.collection("")), has_class)?;
        let used: HashSet<_> = claims
            .iter()
            .flat_map(ByAttributeClass::values)
            .chain(volumes.iter().flat_map(ByAttributeClass::values))
            .collect();
        unused.retain(|class| !used.contains(&class.meta().key.name));
        Ok(())
    }
}

/// The controller that protects VolumeAttributesClasses. It does nothing on a server without them.
pub fn classes_controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    fn wakes<T>(change: &Change<T>) -> Option<ObjectKey>
    where
        ByAttributeClass: Index<T>,
    {
        has_class::<T>(change.previous().unwrap_or(change.object())).then(ObjectKey::default)
    }
    let (claims, volumes) = (factory.informer::<Claim>()?, factory.informer::<PersistentVolume>()?);
    let builder = TaskBuilder::new(CLASSES_COMPONENT, "vacprotection", client)
        .discovers(&factory.discovery()?.follow_kinds())
        .watches(&claims, wakes)
        .watches(&volumes, wakes);
    Ok(protect(builder, &factory.if_served()?, ClassGuard(claims.index(), volumes.index())))
}
