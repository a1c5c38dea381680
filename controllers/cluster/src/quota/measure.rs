//! What each name in a quota's `spec.hard` measures.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure<'a> {
    /// The objects of a resource that no scope applies to.
    Count(&'a str),
    StoredPods,
    /// Pods that have not ended. The next two also count only those.
    LivePods,
    Requests(&'a str),
    Limits(&'a str),
    LoadBalancers,
    NodePorts,
    /// Volume claims, in one storage class or in any.
    Claims(Option<&'a str>),
    Storage(Option<&'a str>),
    /// The devices of a class that ResourceClaims could be given.
    Devices(&'a str),
}

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

impl<'a> Measure<'a> {
    /// `None` for a name that nothing measures.
    pub fn of(name: &'a str) -> Option<Self> {
        let is_native = |resource: &str| COMPUTE.contains(&resource) || resource.starts_with("hugepages-");
        let is_extended = |resource: &str| resource.contains('/') && !resource.contains("kubernetes.io/");
        let by_class = || match name.split_once(".storageclass.storage.k8s.io/")? {
            (class, "persistentvolumeclaims") => Some(Self::Claims(Some(class))),
            (class, "requests.storage") => Some(Self::Storage(Some(class))),
            _ => None,
        };
        Some(match name {
            "count/pods" => Self::StoredPods,
            "pods" => Self::LivePods,
            "services.loadbalancers" => Self::LoadBalancers,
            "services.nodeports" => Self::NodePorts,
            "persistentvolumeclaims" | "count/persistentvolumeclaims" => Self::Claims(None),
            "requests.storage" => Self::Storage(None),
            "configmaps" | "replicationcontrollers" | "resourcequotas" | "secrets" | "services" => {
                Self::Count(name)
            }
            _ if is_native(name) => Self::Requests(name),
            _ => name
                .strip_prefix("count/")
                .map(Self::Count)
                .or_else(by_class)
                .or(name.strip_suffix(".deviceclass.resource.k8s.io/devices").map(Self::Devices))
                .or(name
                    .strip_prefix("requests.")
                    .filter(|&of| is_native(of) || is_extended(of))
                    .map(Self::Requests))
                .or(name.strip_prefix("limits.").filter(|of| COMPUTE.contains(of)).map(Self::Limits))?,
        })
    }

    /// The resource whose objects are measured.
    pub fn resource(self) -> &'a str {
        match self {
            Self::Count(resource) => resource,
            Self::StoredPods | Self::LivePods | Self::Requests(_) | Self::Limits(_) => "pods",
            Self::LoadBalancers | Self::NodePorts => "services",
            Self::Claims(_) | Self::Storage(_) => "persistentvolumeclaims",
            Self::Devices(_) => "resourceclaims.resource.k8s.io",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Measure::*;
    use super::*;

    #[test]
    fn names_map_to_measures() {
        for (name, expected) in [
            ("cpu", Some(Requests("cpu"))),
            ("requests.hugepages-2Mi", Some(Requests("hugepages-2Mi"))),
            ("requests.example.com/gpu", Some(Requests("example.com/gpu"))),
            ("limits.memory", Some(Limits("memory"))),
            ("count/jobs.batch", Some(Count("jobs.batch"))),
            ("gold.storageclass.storage.k8s.io/requests.storage", Some(Storage(Some("gold")))),
            ("gpu.deviceclass.resource.k8s.io/devices", Some(Devices("gpu"))),
            ("limits.example.com/gpu", None),
            ("limits.hugepages-2Mi", None),
            ("example.com/gpu", None),
            ("requests.kubernetes.io/x", None),
        ] {
            assert_eq!(Measure::of(name), expected, "{name}");
        }
    }
}
