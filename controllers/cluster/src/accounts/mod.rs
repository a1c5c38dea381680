//! Service accounts, their long-lived tokens, and the certificate authority that goes with them.

pub mod default_account;
pub mod legacy_tokens;
pub mod root_ca;
mod signing;
pub mod tokens;

use kcm_client::{Error, Resource};
use kcm_informer::{Cached, Factory, FormConflict, Informer, Meta, ObjectKey, Scope, Typed};
use kcm_model::{Secret, TokenAccount};
use kcm_runtime::Writer;
use serde_json::Value;
pub use signing::Signer;

fn token_secrets(factory: &Factory) -> Result<Informer<Secret>, FormConflict> {
    let scope = Scope { field: Some(("type", "kubernetes.io/service-account-token")), ..Scope::default() };
    factory.scoped(Secret::RESOURCE, scope)
}

fn account_key(token: &Secret) -> ObjectKey {
    ObjectKey::new(&token.meta().key.namespace, &token.account().name)
}

/// Whether the account that has the wanted name is the one that is meant.
fn is_meant(wanted: &TokenAccount, account: &Meta) -> bool {
    wanted.uid.is_empty() || *wanted.uid == *account.uid
}

/// Creates an object that every namespace has. It is no failure if it exists by now, or if the namespace is going.
fn furnish(
    resource: &Resource,
    namespace: &str,
    manifest: &Value,
    writer: &mut Writer<'_>,
) -> Result<(), Error> {
    match writer.create(resource, namespace, manifest) {
        Err(error)
            if error.is_already_exists()
                || error.is_namespace_terminating()
                || error.proves_absent(namespace) =>
        {
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}
