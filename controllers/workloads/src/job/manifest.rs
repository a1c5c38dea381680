//! The pods of a Job.

use kcm_common::hashes::shortened;
use kcm_common::json::{list_at, object_at, set};
use kcm_common::pods::template::{self};
use kcm_informer::Cached;
use kcm_model::Job;
use kcm_model::job::{COMPLETION_INDEX, INDEX_FAILURES, INDEX_IGNORED_FAILURES, TRACKING_FINALIZER};
use kcm_runtime::Result;
use serde_json::{Value, json};

use super::policies;
use super::tally::{Tally, of_run};

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// The longest `generateName` that keeps all its letters.
const LONGEST_PREFIX: usize = 58;

/// A pod of no index in particular.
pub(super) fn of(job: &Job) -> Result<Value> {
    let mut pod = template::pod_manifest(job)?;
    let finalizers = list_at(&mut pod["metadata"]["finalizers"]);
    if !finalizers.iter().any(|finalizer| finalizer == TRACKING_FINALIZER) {
        finalizers.push(TRACKING_FINALIZER.into());
    }
    if job.spec.is_indexed() {
        let source = json!({"fieldRef": {"fieldPath": format!("metadata.labels['{COMPLETION_INDEX}']")}});
        let lists = object_at(&mut pod["spec"])
            .iter_mut()
            .filter(|(field, _)| matches!(field.as_str(), "containers" | "initContainers"));
        for container in lists.flat_map(|(_, containers)| list_at(containers)) {
            let variables = list_at(object_at(container).entry("env").or_insert(Value::Null));
            if !variables.iter().any(|variable| variable["name"] == INDEX_VARIABLE) {
                variables.push(json!({"name": INDEX_VARIABLE, "valueFrom": source}));
            }
        }
    }
    Ok(pod)
}

/// Gives a pod its index, and that index's failures so far.
pub(super) fn assign(pod: &mut Value, tally: &Tally<'_>, index: u32) {
    let (name, spec, suffix) = (&tally.job.meta().key.name, &tally.job.spec, format!("-{index}-"));
    let stem = shortened(name, LONGEST_PREFIX - suffix.len());
    set(pod, &["metadata", "generateName"], format!("{stem}{suffix}"));
    set(pod, &["spec", "hostname"], format!("{name}-{index}"));
    for section in ["labels", "annotations"] {
        set(pod, &["metadata", section, COMPLETION_INDEX], index.to_string());
    }
    if spec.backoff_limit_per_index.is_none() {
        return;
    }
    let (counted, ignored) = tally.predecessors.get(&index).map_or((0, 0), |last| {
        let (counted, ignored) = of_run(last, |run| (run.earlier_failures, run.earlier_ignored_failures));
        if policies::is_ignored(spec, last) {
            (counted, ignored.saturating_add(1))
        } else {
            (counted.saturating_add(1), ignored)
        }
    });
    let annotations = object_at(&mut pod["metadata"]["annotations"]);
    annotations.insert(INDEX_FAILURES.to_owned(), counted.to_string().into());
    annotations.remove(INDEX_IGNORED_FAILURES);
    annotations
        .extend((ignored > 0).then(|| (INDEX_IGNORED_FAILURES.to_owned(), ignored.to_string().into())));
}
