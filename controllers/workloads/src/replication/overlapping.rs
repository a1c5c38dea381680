//! Settles which of several ReplicationControllers adopts a pod that all of them select.

use std::ops::Deref;
use std::sync::Arc;

use kcm_informer::Cached;
use kcm_model::ReplicationController;

/// ReplicationControllers in order of precedence: oldest first, then by name.
pub struct OverlappingControllers(Vec<Arc<ReplicationController>>);

impl OverlappingControllers {
    /// Sorts `controllers`.
    pub fn new(mut controllers: Vec<Arc<ReplicationController>>) -> Self {
        controllers.sort_by(|a, b| a.meta().seniority().cmp(&b.meta().seniority()));
        Self(controllers)
    }

    /// The one that adopts a contested orphan: the first that is not being deleted.
    pub fn adopter(&self) -> Option<&Arc<ReplicationController>> {
        self.0.iter().find(|controller| !controller.meta().is_terminating())
    }
}

impl Deref for OverlappingControllers {
    type Target = [Arc<ReplicationController>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn controller(name: &str, created: &str, deleted: Option<&str>) -> Arc<ReplicationController> {
        let object = json!({
            "metadata": {"name": name, "creationTimestamp": format!("2025-01-01T{created}Z"), "deletionTimestamp": deleted},
            "spec": {"replicas": 1, "selector": {}, "template": {"metadata": {"labels": {}}, "spec": {}}},
        });
        Arc::new(ReplicationController::decode(&(&object).into()).unwrap())
    }

    #[test]
    fn the_oldest_live_controller_adopts_and_names_break_ties() {
        let order = OverlappingControllers::new(vec![
            controller("b", "10:00:00", None),
            controller("a", "10:00:00", None),
            controller("c", "09:59:59", Some("2025-01-02T00:00:00Z")),
        ]);
        assert_eq!(order.iter().map(|rc| rc.meta().key.name.as_str()).collect::<Vec<_>>(), ["c", "a", "b"]);
        assert_eq!(order.adopter().unwrap().meta().key.name, "a");
    }
}
