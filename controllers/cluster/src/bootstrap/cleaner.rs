//! Deletes bootstrap tokens when they expire.

use jiff::Timestamp;
use kcm_client::Client;
use kcm_informer::{Cached, Factory, Typed};
use kcm_model::Secret;
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};

/// The name of this controller's service account.
pub const COMPONENT: &str = "token-cleaner";

struct Cleaner;

/// The controller, wired to its informer.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    Ok(Box::new(
        Builder::with_queue_name(COMPONENT, "token_cleaner", client, &super::tokens(factory)?).build(Cleaner),
    ))
}

impl Reconciler for Cleaner {
    type Object = Secret;
    type State = ();

    fn sync(&self, token: &Secret, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let Some(expiry) = super::expiry(token.get("expiration")).filter(|_| !token.meta().is_terminating())
        else {
            return Ok(Next::Idle);
        };
        if let Ok(left) = expiry.duration_since(Timestamp::now()).try_into() {
            return Ok(Next::After(left));
        }
        writer.delete(&Secret::RESOURCE, token.meta(), Default::default())?;
        Ok(Next::Idle)
    }
}
