//! Finding what an autoscaler's reference names.

use anyhow::{Context, Result};
use kcm_client::Resource;
use kcm_informer::Discovery;
use kcm_model::autoscaler::Reference;

/// The resource of that group and kind, at the version that the server prefers.
pub fn resource_of(
    discovery: &Discovery,
    Reference { api_version, kind, .. }: &Reference,
) -> Result<Resource> {
    let found = discovery.kinds().catalog.map_to_preferred(api_version, kind).map(|api| api.resource.clone());
    found.with_context(|| {
        format!("no matches for kind {kind:?} in group {:?}", Resource::group_of(api_version))
    })
}
