//! A controller for a custom resource: each Greeting gets a ConfigMap that holds its message.
//!
//! ```text
//! kubectl apply -f examples/greeting-crd.yaml
//! cargo run --example greeting -- "$KUBECONFIG"
//! ```

use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kcm_client::events::Severity;
use kcm_client::{Client, Config, Pacing, Patch, Resource, Stop};
use kcm_common::claiming::controller_reference;
use kcm_informer::{Cached, Document, Factory, Informer, View};
use kcm_runtime::{Builder, Next, Reconciler, Result, Writer, predicates};
use serde::Deserialize;
use serde_json::{Value, json};

// A view names the fields that are read. The cache keeps the rest of the document as bytes.
#[derive(Deserialize)]
struct Greeting {
    spec: GreetingSpec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct GreetingSpec {
    name: String,
}

impl View for Greeting {
    const RESOURCE: Resource = Resource::new("example.com/v1", "Greeting", "greetings");
}

#[derive(Deserialize)]
struct Card {
    #[serde(default)]
    data: Value,
}

impl View for Card {
    const RESOURCE: Resource = Resource::of::<ConfigMap>();
}

struct Greeter {
    cards: Informer<Document<Card>>,
}

impl Reconciler for Greeter {
    type Object = Document<Greeting>;
    type State = ();

    fn sync(&self, greeting: &Document<Greeting>, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let meta = greeting.meta();
        let message = format!("Hello, {}!", greeting.spec.name);
        // The cache already shows what the last sync wrote, so a missing card is really missing.
        match self.cards.get(&meta.key) {
            None => {
                let owner = controller_reference(&Greeting::RESOURCE, meta);
                let card = json!({
                    "metadata": {"name": meta.key.name, "ownerReferences": [owner]},
                    "data": {"message": message},
                });
                writer.create(&Card::RESOURCE, &meta.key.namespace, &card)?;
                writer.event(Severity::Normal, "Greeted", &message);
            }
            Some(card) if !card.meta().is_controlled_by(meta) => {
                anyhow::bail!("the ConfigMap is someone else's")
            }
            Some(card) if card.data["message"] != message => {
                let patch = json!({"metadata": {"uid": card.meta().uid}, "data": {"message": message}});
                writer.patch(&Card::RESOURCE, &meta.key, &Patch::Merge(patch))?;
            }
            Some(_) => {}
        }
        if greeting.status["observedGeneration"] != meta.generation {
            writer.update_status(greeting, &json!({"observedGeneration": meta.generation}))?;
        }
        Ok(Next::Idle)
    }
}

fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let kubeconfig = PathBuf::from(std::env::args_os().nth(1).context("usage: greeting KUBECONFIG")?);
    let runtime = tokio::runtime::Runtime::new()?;
    let client =
        Client::new(&Config::from_kubeconfig(&kubeconfig)?, Pacing::Adaptive, runtime.handle().clone())?;

    let factory = Factory::new(client.clone())?;
    let (greetings, cards) = (factory.informer()?, factory.informer()?);
    let controller = Builder::new("greeter", &client, &greetings)
        .only_on(predicates::generation_changed)
        .owns(&cards)
        .build(Greeter { cards });

    let stop = Stop::new();
    factory.start(&stop);
    controller.run(2, &stop);
    Ok(())
}
