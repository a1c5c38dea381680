//! Calls the agent in a pod, to have it run a lifecycle action.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use kcm_common::hashes::shortened;
use kcm_runtime::{Result, Writer};
use serde::Deserialize;
use serde_json::json;

use crate::instance_set::model::name::Name;
use crate::instance_set::model::pod::Pod;
use crate::instance_set::model::spec::{Action, TargetPods};
use crate::instance_set::model::{Texts, keys};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// The agent's own default and longest time for an action that it is waited for.
const USUAL_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 60;
const MAX_REPLY_BYTES: usize = 1 << 20;
/// How much of a reply's text reaches an Event or the log.
const QUOTED_BYTES: usize = 200;

pub struct Agent(reqwest::Client);

/// One action, as it is asked for.
pub struct Call<'a> {
    pub action: &'a Action,
    pub name: &'a str,
    pub parameters: Texts,
    pub arguments: &'a [Vec<String>],
}

/// Why an action was not done, gravest last.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    NotDefined,
    /// It may work in a moment.
    NotYet,
    Failed(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    error: String,
    message: String,
}

impl Agent {
    pub fn new() -> Result<Self> {
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([]);
        // An address soon belongs to another pod, so no connection is kept.
        Ok(Self(builder.connect_timeout(CONNECT_LIMIT).pool_max_idle_per_host(0).build()?))
    }

    /// Runs an action on behalf of `pod`, which is one of `peers`. A plan calls nobody.
    pub fn run(
        &self,
        call: Call<'_>,
        pod: &Pod,
        peers: &[&Pod],
        writer: &Writer<'_>,
    ) -> Result<Result<(), Refusal>> {
        let action = call.action;
        if writer.is_planning() || (action.exec.is_none() && action.http.is_none() && action.grpc.is_none()) {
            return Ok(Ok(()));
        }
        let agents = match check_precondition(action, peers).and_then(|()| agents(action, pod, peers)) {
            Ok(agents) => agents,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut body = json!({"action": call.name});
        if !call.parameters.is_empty() {
            body["parameters"] = json!(with_aliases(call.parameters));
        }
        if !call.arguments.is_empty() {
            body["arguments"] = json!(call.arguments);
        }
        let seconds = u64::try_from(action.timeout_seconds).unwrap_or(MOST_SECONDS).min(MOST_SECONDS);
        let limit = CONNECT_LIMIT + Duration::from_secs(if seconds == 0 { USUAL_SECONDS } else { seconds });
        let request = |address: SocketAddr| {
            let request = self.0.post(format!("http://{address}/v1.0/action")).timeout(limit);
            request.header("content-type", "application/json").body(body.to_string())
        };
        let calls = join_all(agents.into_iter().map(|agent| send(agent.map(request))));
        Ok(writer.act_outside(calls)?.into_iter().filter_map(Result::err).max().map_or(Ok(()), Err))
    }
}

fn check_precondition(action: &Action, peers: &[&Pod]) -> Result<(), Refusal> {
    match action.pre_condition.as_str() {
        "" | "Immediately" => Ok(()),
        "RuntimeReady" => peers.iter().all(|peer| peer.is_ready()).then_some(()).ok_or(Refusal::NotYet),
        _ => Err(Refusal::Failed("its preCondition is neither Immediately nor RuntimeReady".to_owned())),
    }
}

/// The agent of each target that has one, which is `None` while its pod has no address.
fn agents(action: &Action, pod: &Pod, peers: &[&Pod]) -> Result<Vec<Option<SocketAddr>>, Refusal> {
    let own = action.target_pod_selector.map(|selector| (selector, &action.matching_key));
    let chosen = own.or_else(|| {
        action.exec.as_ref().and_then(|exec| Some((exec.target_pod_selector?, &exec.matching_key)))
    });
    let Some((selector, key)) = chosen else { return Ok(Vec::from_iter(pod.agent())) };
    let is_target = |peer: &&&Pod| match selector {
        TargetPods::Any | TargetPods::All => true,
        TargetPods::Role => peer.label(keys::ROLE).eq_ignore_ascii_case(key),
        TargetPods::Ordinal => {
            Name::from(&*peer.meta.key.name).ordinal().is_some_and(|own| key.parse() == Ok(own))
        }
    };
    let mut targets = Vec::from_iter(peers.iter().filter(is_target));
    match (selector, targets.len()) {
        (_, 0) => return Err(Refusal::Failed("no pod matches its targetPodSelector".to_owned())),
        (TargetPods::Ordinal, 2..) => {
            return Err(Refusal::Failed("several pods have its ordinal".to_owned()));
        }
        (TargetPods::Any, count) => targets = vec![targets[fastrand::usize(..count)]],
        _ => {}
    }
    Ok(targets.into_iter().filter_map(|target| target.agent()).collect())
}

/// Adds a spelling of each key that a shell can read.
fn with_aliases(mut parameters: Texts) -> Texts {
    for (key, value) in parameters.clone() {
        let letters = key
            .bytes()
            .map(|byte| if byte.is_ascii_alphanumeric() { byte.to_ascii_uppercase().into() } else { '_' });
        let lead = key.starts_with(|first: char| first.is_ascii_digit()).then_some('_');
        let aliased = parameters.entry(lead.into_iter().chain(letters).collect()).or_default();
        if aliased.is_empty() {
            *aliased = value;
        }
    }
    parameters
}

async fn send(request: Option<reqwest::RequestBuilder>) -> Result<(), Refusal> {
    let failed = |reason: &str| Refusal::Failed(reason.to_owned());
    let lost = |error: reqwest::Error| {
        failed(if error.is_timeout() {
            "the agent did not answer in time"
        } else {
            "the agent cannot be reached"
        })
    };
    let mut response = request.ok_or_else(|| failed("the pod has no address"))?.send().await.map_err(lost)?;
    if !matches!(response.status().as_u16(), 200 | 500) {
        return Err(failed(&format!("the agent answered {}", response.status())));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(failed("the agent's reply is larger than 1 MiB"));
        }
        body.extend(chunk);
    }
    let Reply { error, message } =
        serde_json::from_slice(&body).map_err(|_| failed("the agent's reply is not its JSON"))?;
    match error.as_str() {
        "" => Ok(()),
        "notDefined" => Err(Refusal::NotDefined),
        "preconditionFailed" => Err(Refusal::NotYet),
        _ => Err(failed(shortened(&format!("{error}: {message}"), QUOTED_BYTES))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::instance_set::model::pod::tests::pod;
    use crate::instance_set::model::read;

    #[test]
    fn an_alias_fills_only_what_is_empty() {
        let given = json!({"max-conn": "9", "2é": "x", "a": "1", "A": "2", "b": "3", "B": ""});
        let expected = json!({"max-conn": "9", "MAX_CONN": "9", "2é": "x", "_2__": "x", "a": "1", "A": "2", "b": "3", "B": "3"});
        assert_eq!(json!(with_aliases(read(&given, "").unwrap())), expected);
    }

    #[test]
    fn selectors_choose_the_targets() {
        let members = [("db-0", "leader", 1), ("db-1", "follower", 2), ("db-big-1", "follower", 3)].map(|(name, role, port)| {
            let spec = json!({"containers": [{"name": "kbagent", "ports": [{"name": "http", "containerPort": port}]}]});
            pod(&json!({"metadata": {"name": name, "labels": {keys::ROLE: role}}, "spec": spec, "status": {"podIP": "127.0.0.1"}}))
        });
        let ports = |action: &Value| {
            let agents = agents(&read(action, "").unwrap(), &members[1], &members.each_ref());
            agents.ok().map(|agents| Vec::from_iter(agents.into_iter().flatten().map(|agent| agent.port())))
        };
        let select = |selector, key| json!({"targetPodSelector": selector, "matchingKey": key});
        for (action, expected) in [
            (json!({}), Some(vec![2])),
            (select("All", ""), Some(vec![1, 2, 3])),
            (json!({"exec": select("Role", "follower")}), Some(vec![2, 3])),
            (select("Role", "learner"), None),
            (select("Ordinal", "0"), Some(vec![1])),
            (select("Ordinal", "1"), None),
        ] {
            assert_eq!(ports(&action), expected, "{action}");
        }
        assert_eq!(ports(&select("Any", "")).unwrap().len(), 1);
    }
}
