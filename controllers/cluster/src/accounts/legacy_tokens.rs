//! Once a day, invalidates the token Secrets that old releases generated and that nothing uses, and later deletes them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use kcm_client::{Client, Request};
use kcm_common::metadata::if_unchanged;
use kcm_informer::{Cached, Factory, Informer, Meta, ObjectKey, Typed};
use kcm_model::{ConfigMap, Pod, Secret, ServiceAccount};
use kcm_runtime::{AnyController, DeleteOptions, Next, Result, Task, TaskBuilder, Writer};
use serde_json::{Value, json};

use super::{account_key, is_meant};

/// The name of this controller's service account.
pub const COMPONENT: &str = "legacy-service-account-token-cleaner";

/// Says since when the API server has been noting each use of a token.
const TRACKING: &str = "kube-apiserver-legacy-service-account-token-tracking";
const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
const DAY: Duration = Duration::from_secs(24 * 3600);

struct Cleaner {
    tokens: Informer<Secret>,
    accounts: Informer<ServiceAccount>,
    /// May list pods, which this controller's role may not.
    reader: Client,
    period: Duration,
}

#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Invalidate,
    Delete,
}

/// The controller. A token is invalidated after `period` without use, and deleted after as long again.
pub fn controller(factory: &Factory, client: &Client, period: Duration) -> Result<Box<dyn AnyController>> {
    let (tokens, accounts) = (super::token_secrets(factory)?, factory.informer()?);
    let builder = TaskBuilder::new(COMPONENT, "legacy_serviceaccount_token_cleaner", client)
        .reads(&tokens)
        .reads(&accounts)
        .on_start(|queue| queue.add(ObjectKey::new("kube-system", TRACKING)));
    Ok(Box::new(builder.build(Cleaner { tokens, accounts, reader: factory.client().clone(), period })))
}

impl Task for Cleaner {
    type Key = ObjectKey;

    fn run(&self, tracking: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let now = Timestamp::now();
        let cutoff = now.saturating_sub(self.period)?;
        let since = writer
            .find::<ConfigMap>(&ConfigMap::RESOURCE, tracking)?
            .and_then(|map| date(map.data.get("since")?));
        if since.is_none_or(|since| since >= day_of(cutoff)) {
            return Ok(Next::After(DAY));
        }
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for token in self.tokens.list().into_iter().filter(|token| self.was_generated(token)) {
            if let Some(fate) = fate(token.meta(), cutoff) {
                by_namespace.entry(token.meta().key.namespace.clone()).or_default().push((token, fate));
            }
        }
        let mut outcome = Ok(Next::After(DAY));
        for (namespace, tokens) in by_namespace {
            let in_use = self.secrets_in_use(&namespace)?;
            for (token, fate) in
                tokens.iter().filter(|(token, _)| !in_use.contains(token.meta().key.name.as_str()))
            {
                if let Err(error) = carry_out(fate, token.meta(), day_of(now), writer) {
                    outcome = Err(error).with_context(|| format!("cannot clean up {}", token.meta().key));
                }
            }
        }
        outcome
    }
}

impl Cleaner {
    /// Old releases listed the tokens that they generated on the account. Users' own are not listed.
    fn was_generated(&self, token: &Secret) -> bool {
        self.accounts.get(&account_key(token)).is_some_and(|account| {
            is_meant(token.account(), account.meta()) && account.lists_secret(&token.meta().key.name)
        })
    }

    /// Read afresh, which also spares the pod cache these names.
    fn secrets_in_use(&self, namespace: &str) -> Result<HashSet<String>> {
        let mut outcomes =
            self.reader.survey([Request::get(Pod::RESOURCE.collection(namespace))], |_, names, pod| {
                pod.json::<Value>().map(|pod| gather_secret_names(&pod["spec"], names))
            });
        Ok(outcomes.pop().context("no reply")??)
    }
}

/// What is due for a generated token that no pod uses. `cutoff` is one period ago.
fn fate(token: &Meta, cutoff: Timestamp) -> Option<Fate> {
    let is_past = |day: Date| day < day_of(cutoff);
    let is_unused = token.labels.get(LAST_USED).is_none_or(|text| date(text).is_some_and(is_past));
    if token.is_terminating() || !is_unused || token.created? >= cutoff {
        return None;
    }
    match token.labels.get(INVALID_SINCE).and_then(date) {
        Some(since) => is_past(since).then_some(Fate::Delete),
        None => Some(Fate::Invalidate),
    }
}

/// Either write fails if the token has been used meanwhile, since that changes its label.
fn carry_out(
    fate: &Fate,
    token: &Meta,
    today: Date,
    writer: &mut Writer<'_>,
) -> Result<(), kcm_client::Error> {
    let label = if_unchanged(token, json!({"metadata": {"labels": {INVALID_SINCE: today}}}));
    let options = DeleteOptions { only_unchanged: true, ..DeleteOptions::default() };
    match fate {
        Fate::Invalidate => writer.patch(&Secret::RESOURCE, &token.key, &label).map(drop),
        Fate::Delete => writer.delete(&Secret::RESOURCE, token, options).map(drop),
    }
}

fn date(text: &str) -> Option<Date> {
    text.parse().ok().filter(|date: &Date| date.to_string() == text)
}

fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// By the names of fields, wherever they are, so that a new kind of volume is covered too.
fn gather_secret_names(value: &Value, names: &mut HashSet<String>) {
    value.as_array().into_iter().flatten().for_each(|item| gather_secret_names(item, names));
    for (field, value) in value.as_object().into_iter().flatten() {
        if field.to_lowercase().contains("secret") {
            let references = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            names.extend(
                references.iter().filter_map(|one| one.as_str().or(one["name"].as_str())).map(str::to_owned),
            );
        }
        gather_secret_names(value, names);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_unused_token_is_invalidated_and_a_period_later_deleted() {
        let cutoff: Timestamp = "2025-06-10T12:00:00Z".parse().unwrap();
        for (created, last_used, invalid_since, expected) in [
            ("2025-06-10T12:00:00Z", None, None, None),
            ("2025-06-10T11:59:59Z", None, None, Some(Fate::Invalidate)),
            ("2020-01-01T00:00:00Z", Some("2025-06-10"), Some("2020-01-01"), None),
            ("2020-01-01T00:00:00Z", Some("20200101"), None, None),
            ("2020-01-01T00:00:00Z", Some("2025-06-09"), Some("soon"), Some(Fate::Invalidate)),
            ("2020-01-01T00:00:00Z", None, Some("2025-06-10"), None),
            ("2020-01-01T00:00:00Z", None, Some("2025-06-09"), Some(Fate::Delete)),
        ] {
            let labels = [(LAST_USED, last_used), (INVALID_SINCE, invalid_since)];
            let labels = labels.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
            let token = Meta { created: created.parse().ok(), labels, ..Meta::default() };
            assert_eq!(fate(&token, cutoff), expected, "{token:?}");
        }
    }

    #[test]
    fn every_way_to_name_a_secret_counts_as_use() {
        let spec = json!({
            "imagePullSecrets": [{"name": "a"}],
            "ephemeralContainers": [{"name": "x", "env": [{"name": "x", "valueFrom": {"secretKeyRef": {"name": "b", "key": "x"}}}]}],
            "initContainers": [{"envFrom": [{"secretRef": {"name": "c"}}, {"configMapRef": {"name": "x"}}]}],
            "volumes": [
                {"name": "x", "secret": {"secretName": "d"}},
                {"projected": {"sources": [{"secret": {"name": "e"}}]}},
                {"csi": {"nodePublishSecretRef": {"name": "f"}}},
                {"azureFile": {"secretName": "g"}},
            ],
        });
        let mut names = HashSet::new();
        gather_secret_names(&spec, &mut names);
        assert_eq!(names, "abcdefg".chars().map(String::from).collect());
    }
}
