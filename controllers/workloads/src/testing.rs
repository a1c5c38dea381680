//! Objects for unit tests.

use std::sync::Arc;

use jiff::Timestamp;
use kcm_client::Encoded;
use kcm_informer::{Cached, Deletion, Document, Labels, ObjectKey, View};
use kcm_model::{Phase, Pod};
use serde_json::Value;

pub const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

pub fn ago(seconds: i64) -> Timestamp {
    Timestamp::constant(NOW.as_second() - seconds, 0)
}

/// `base` with the fields of `changes` merged in.
pub fn document<V: View>(mut base: Value, changes: Value) -> Document<V> {
    fn merge(base: &mut Value, changes: Value) {
        match changes {
            Value::Object(fields) if base.is_object() => {
                fields.into_iter().for_each(|(key, value)| merge(&mut base[key], value))
            }
            other => *base = other,
        }
    }
    merge(&mut base, changes);
    Document::decode(&Encoded::from(&base)).unwrap()
}

/// A pod in a state named by a letter: `A`vailable for 100 s, `R`eady just now, `U`nready, `P`ending,
/// `T`erminating, `F`ailed or `S`ucceeded.
pub fn pod(name: &str, state: char, labels: &[(&str, &str)]) -> Pod {
    let phase = match state {
        'P' => Phase::Pending,
        'F' => Phase::Failed,
        'S' => Phase::Succeeded,
        _ => Phase::Running,
    };
    let ready_since = "ART".contains(state).then(|| ago(if state == 'R' { 0 } else { 100 }));
    let mut pod = Pod { phase, ready: ready_since.is_some(), ready_since, ..Pod::default() };
    (pod.meta.key, pod.meta.uid) = (ObjectKey::new("ns", name), name.into());
    pod.meta.labels = Labels::from_iter(labels.iter().copied());
    pod.meta.deletion = (state == 'T').then_some(Deletion { at: NOW, grace_seconds: 30 });
    pod
}

pub fn shared(pods: impl IntoIterator<Item = Pod>) -> Vec<Arc<Pod>> {
    pods.into_iter().map(Arc::new).collect()
}
