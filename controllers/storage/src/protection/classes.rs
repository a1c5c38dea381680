//! A VolumeAttributesClass stays while a claim or a volume names it.

use std::collections::HashSet;

use compact_str::CompactString;
use kcm_client::{Client, Request};
use kcm_informer::{Cached, Change, Document, Factory, Index, Indexed, ObjectKey, Typed};
use kcm_model::PersistentVolumeClaim as Claim;
use kcm_model::storage::{PersistentVolume, VolumeAttributesClassView};
use kcm_runtime::{AnyController, Result, TaskBuilder, Writer};

use super::{Batch, Guard, protect};

/// The name of this controller's service account.
pub const COMPONENT: &str = "volumeattributesclass-protection-controller";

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
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    fn wakes<T>(change: &Change<T>) -> Option<ObjectKey>
    where
        ByAttributeClass: Index<T>,
    {
        has_class::<T>(change.previous().unwrap_or(change.object())).then(ObjectKey::default)
    }
    let (claims, volumes) = (factory.informer::<Claim>()?, factory.informer::<PersistentVolume>()?);
    let builder = TaskBuilder::new(COMPONENT, "vacprotection", client)
        .discovers(&factory.discovery()?.follow_kinds())
        .watches(&claims, wakes)
        .watches(&volumes, wakes);
    Ok(protect(builder, &factory.if_served()?, ClassGuard(claims.index(), volumes.index())))
}
