//! Keeps a service account called `default` in every active namespace.

use kcm_client::Client;
use kcm_informer::{Cached, Factory, Informer, ObjectKey, Typed};
use kcm_model::{Namespace, ServiceAccount};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::json;

/// The name of this controller's service account.
pub const COMPONENT: &str = "service-account-controller";

const NAME: &str = "default";

struct DefaultAccounts {
    accounts: Informer<ServiceAccount>,
}

/// The controller, wired to its informers.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let accounts = factory.informer::<ServiceAccount>()?;
    let builder = Builder::with_queue_name(COMPONENT, "serviceaccount", client, &factory.informer()?)
        .watches(&accounts, |change| {
            let key = &change.object().meta().key;
            (key.name == NAME).then(|| ObjectKey::new("", &key.namespace))
        });
    Ok(Box::new(builder.build(DefaultAccounts { accounts })))
}

impl Reconciler for DefaultAccounts {
    type Object = Namespace;
    type State = ();

    fn sync(&self, namespace: &Namespace, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let key = ObjectKey::new(&namespace.meta().key.name, NAME);
        if namespace.is_active() && self.accounts.get(&key).is_none() {
            super::furnish(
                &ServiceAccount::RESOURCE,
                &key.namespace,
                &json!({"metadata": {"name": NAME}}),
                writer,
            )?;
        }
        Ok(Next::Idle)
    }
}
