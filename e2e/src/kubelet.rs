//! A stand-in for the scheduler and the kubelets. It reports on pods and runs nothing.

use std::time::Duration;

use kcm_client::{Client, Error, EventType, Request};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::objects::{PODS, ago, name, report_status, running_status};
use crate::{Api, runtime};

const RECONNECT_DELAY: Duration = Duration::from_millis(200);

/// What becomes of a new pod.
#[derive(Clone, Copy)]
pub enum Conduct {
    /// It is running and ready at once.
    Run,
    /// It fails, as on a node without room for it.
    Reject,
}

/// Serves the pods of one namespace until dropped.
pub struct Kubelet(JoinHandle<()>);

impl Kubelet {
    /// Starts serving `namespace`, or every namespace if it is empty.
    pub fn start(api: &Api, namespace: &str, conduct: Conduct) -> Self {
        let (client, namespace) = (api.client().clone(), namespace.to_owned());
        Self(runtime().spawn(async move {
            // A new watch starts with every pod, so whatever failed is tried again.
            loop {
                let _ = serve(&client, &namespace, conduct).await;
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
        }))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn serve(client: &Client, namespace: &str, conduct: Conduct) -> Result<(), Error> {
    let mut watch = client.watch(Request::get(PODS.collection(namespace))).await?;
    while let Some(events) = watch.next_batch().await? {
        for event in events.iter().filter(|event| event.event_type == EventType::Present) {
            let Some(request) = next_step(&event.object.json()?, conduct) else { continue };
            match client.send(&request).await {
                Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

fn next_step(pod: &Value, conduct: Conduct) -> Option<Request> {
    let (namespace, name) = (pod["metadata"]["namespace"].as_str()?, name(pod));
    if let Some(grace) = pod["metadata"]["deletionGracePeriodSeconds"].as_i64() {
        return (grace > 0)
            .then(|| Request::delete_with(PODS.object(namespace, name), &json!({"gracePeriodSeconds": 0})));
    }
    if pod["spec"]["nodeName"].is_null() {
        let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": "stand-in"}});
        return Some(Request::create(PODS.object(namespace, name).join("binding"), &binding));
    }
    let status = match conduct {
        Conduct::Run => running_status(&pod["spec"], &ago(0)),
        Conduct::Reject => {
            json!({"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no room"})
        }
    };
    (pod["status"]["phase"] == "Pending").then(|| report_status(namespace, name, status))
}
