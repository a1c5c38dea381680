//! Listing a kind that may be broken.

use kcm_client::{Accept, ApiResource, Request};

/// The server is told to give up early, so that a kind whose webhook hangs does not keep the others waiting for long.
pub(crate) fn list_metadata(api: &ApiResource, namespace: &str) -> Request {
    Request::get(api.resource.collection(namespace)).accept(Accept::Metadata).query("timeout", "15s")
}
