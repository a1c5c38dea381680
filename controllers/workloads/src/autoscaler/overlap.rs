//! Finds autoscalers that select the same pods, and would undo each other's work.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use kcm_informer::ObjectKey;
use kcm_model::{Pod, Selector};
use parking_lot::Mutex;

/// The selector that each autoscaler's target had when it was last read.
#[derive(Default)]
pub(super) struct Selectors(Mutex<BTreeMap<ObjectKey, Selector>>);

impl Selectors {
    /// Notes an autoscaler's selector, and returns every autoscaler that selects one of its pods, itself included.
    pub fn claim(&self, key: &ObjectKey, selector: &Selector, pods: &[Arc<Pod>]) -> Vec<String> {
        let label_sets: HashSet<_> = pods.iter().map(|pod| &pod.meta.labels).collect();
        let mut all = self.0.lock();
        all.insert(key.clone(), selector.clone());
        let neighbours = all
            .range(ObjectKey::new(&key.namespace, "")..)
            .take_while(|(other, _)| other.namespace == key.namespace);
        neighbours
            .filter(|(_, selector)| label_sets.iter().any(|labels| selector.matches(labels)))
            .map(|(key, _)| key.to_string())
            .collect()
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.0.lock().remove(key);
    }
}
