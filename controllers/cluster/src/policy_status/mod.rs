//! Warns, in the status of a ValidatingAdmissionPolicy, of expressions that do not fit the kinds that it applies to.

mod checker;
mod lexer;
mod parser;
mod schemas;
mod types;

use std::collections::BTreeSet;

use anyhow::Context;
use checker::Scope;
use kcm_client::{Catalog, Client, Patch, Resource};
use kcm_informer::{Cached, Discovery, Document, Factory, View};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use schemas::Schemas;
use serde::Deserialize;
use serde_json::json;
use types::Type;

/// The name of this controller's service account.
pub const COMPONENT: &str = "validatingadmissionpolicy-status-controller";

const NAME: &str = "validatingadmissionpolicy-status";
const MOST_KINDS: usize = 10;

type Policy = Document<PolicyView>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PolicyView {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
}

impl View for PolicyView {
    const RESOURCE: Resource = Resource::new(
        "admissionregistration.k8s.io/v1",
        "ValidatingAdmissionPolicy",
        "validatingadmissionpolicies",
    );
}

#[derive(Deserialize)]
struct Whole {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    param_kind: Option<ParamKind>,
    match_constraints: Constraints,
    validations: Vec<Expression>,
    variables: Vec<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParamKind {
    api_version: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraints {
    resource_rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: BTreeSet<String>,
    api_versions: BTreeSet<String>,
    resources: BTreeSet<String>,
}

/// A validation or a variable.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Expression {
    name: String,
    expression: String,
    message_expression: String,
}

struct Reviewer(Discovery);

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let discovery = factory.discovery()?;
    let builder = Builder::with_queue_name(COMPONENT, NAME, client, &factory.informer::<Policy>()?)
        .discovers(&discovery);
    Ok(Box::new(builder.build(Reviewer(discovery))))
}

/// The group, version and kind of what a policy names outright. A rule with a wildcard for group or version names none.
fn kinds<'c>(rules: &[Rule], catalog: &'c Catalog) -> BTreeSet<(&'c str, &'c str, &'c str)> {
    let named = |rule: &'_ Rule| {
        let is_vague = rule.api_groups.iter().chain(&rule.api_versions).any(|name| name.contains('*'));
        let parts = |resource: &'c Resource| {
            (
                resource.group(),
                resource.api_version.rsplit('/').next().unwrap_or_default(),
                &*resource.plural,
                &*resource.kind,
            )
        };
        let all = catalog.resources().iter().filter(|_| !is_vague).map(|api| parts(&api.resource));
        BTreeSet::from_iter(all.filter(|(group, version, plural, _)| {
            rule.api_groups.contains(*group)
                && rule.api_versions.contains(*version)
                && rule.resources.contains(*plural)
        }))
    };
    rules
        .iter()
        .flat_map(named)
        .take(MOST_KINDS)
        .map(|(group, version, _, kind)| (group, version, kind))
        .collect()
}

impl Reconciler for Reviewer {
    type Object = Policy;
    type State = ();

    fn sync(&self, policy: &Policy, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let (meta, resource) = (policy.meta(), PolicyView::RESOURCE);
        if policy.status.observed_generation >= meta.generation {
            return Ok(Next::Idle);
        }
        let (spec, served, mut schemas) =
            (policy.parse::<Whole>()?.spec, self.0.fresh_kinds()?, Schemas::default());
        let params = match &spec.param_kind {
            Some(ParamKind { api_version, kind }) => schemas.of(
                Resource::group_of(api_version),
                api_version.rsplit('/').next().unwrap_or_default(),
                kind,
                writer,
            )?,
            None => None,
        };
        let mut scopes = Vec::new();
        for (group, version, kind) in kinds(&spec.match_constraints.resource_rules, &served.catalog) {
            let Some(object) = schemas.of(group, version, kind, writer)? else { continue };
            let mut scope = Scope::new(object, params.clone().unwrap_or(Type::Dyn));
            spec.variables.iter().for_each(|variable| scope.define(&variable.name, &variable.expression));
            scopes.push((format!("{group}/{version}, Kind={kind}"), scope));
        }
        let mut warnings = Vec::new();
        for (position, validation) in spec.validations.iter().enumerate() {
            for (field, source) in [
                ("expression", &validation.expression),
                ("messageExpression", &validation.message_expression),
            ] {
                let faults = Vec::from_iter(
                    scopes
                        .iter_mut()
                        .filter_map(|(kind, scope)| Some(format!("{kind}: {}\n", scope.check(source)?))),
                );
                let place = format!("spec.validations[{position}].{field}");
                warnings.extend(
                    (!faults.is_empty()).then(|| json!({"fieldRef": place, "warning": faults.join("\n")})),
                );
            }
        }
        let checking = if warnings.is_empty() { json!({}) } else { json!({"expressionWarnings": warnings}) };
        let (metadata, status) = (
            json!({"name": meta.key.name, "uid": meta.uid}),
            json!({"observedGeneration": meta.generation, "typeChecking": checking}),
        );
        let body = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status});
        writer
            .patch_status(&resource, &meta.key, Patch::Apply(NAME, body))
            .context("cannot update the status")?;
        Ok(Next::Idle)
    }
}
