//! The compact view of a Pod. It holds what controllers read and nothing else.

mod details;
mod requests;
mod resources;
mod ties;
mod traits;
mod wire;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use compact_str::CompactString;
pub use details::{Details, Exit, JobRun, Unready};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kcm_client::{Accept, DecodeError, Encoded, Resource};
use kcm_informer::{Cached, Meta, Typed};
pub use requests::ContainerRequests;
pub(crate) use resources::Amount;
pub use ties::{DeviceClaim, PodVolume, Ties};
pub use traits::Traits;

use crate::ResourceList;
use crate::readiness::time_to_available;

/// `status.phase`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Not all containers have started; also a missing or unfamiliar phase.
    #[default]
    Pending,
    /// The node cannot be reached.
    Unknown,
    /// At least one container is running.
    Running,
    /// All containers have ended well.
    Succeeded,
    /// All containers have ended and one has failed, or the pod was rejected or evicted.
    Failed,
}

/// A cached Pod. Never send one back: patch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// `metadata`
    pub meta: Meta,
    /// `spec.nodeName`; empty until the pod is scheduled.
    pub node_name: CompactString,
    /// `status.phase`
    pub phase: Phase,
    /// Whether the Ready condition is True.
    pub ready: bool,
    /// When a ready pod became so.
    pub ready_since: Option<Timestamp>,
    /// The `controller.kubernetes.io/pod-deletion-cost` annotation, or 0.
    pub deletion_cost: i32,
    /// The highest restart count among containers.
    pub restarts: i32,
    /// The highest restart count among init containers that keep running.
    pub sidecar_restarts: i32,
    /// `status.reason`, if the pod failed because its kubelet would not run it.
    pub rejection: Option<Box<str>>,
    /// Whether it failed because its kubelet evicted it.
    pub is_evicted: bool,
    /// What quota goes by.
    pub footprint: Footprint,
    /// `status.startTime`
    pub started: Option<Timestamp>,
    /// What each container requests.
    pub container_requests: ContainerRequests,
    /// Its named ports and its tolerations.
    pub traits: Traits,
    /// The first of `status.podIPs` in this family.
    pub ipv4: Option<Ipv4Addr>,
    /// Likewise.
    pub ipv6: Option<Ipv6Addr>,
    /// Whether some container is neither waiting nor terminated.
    pub may_run_a_container: bool,
    /// Read these through [`Pod::details`].
    pub details: Option<Box<Details>>,
}

/// What a pod takes, and which quota scopes it falls in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The requests of the pod as a whole, with init containers, overhead and resizes under way.
    pub requests: ResourceList,
    /// Its limits, reckoned likewise.
    pub limits: ResourceList,
    /// `spec.priorityClassName`
    pub priority_class: CompactString,
    /// Whether `status.qosClass` is BestEffort.
    pub is_best_effort: bool,
    /// Whether `spec.activeDeadlineSeconds` is set.
    pub has_deadline: bool,
    /// Whether a term of its pod affinity or anti-affinity names or selects namespaces.
    pub has_cross_namespace_affinity: bool,
}

impl Pod {
    /// Whether the pod counts as a replica: not finished and not being deleted.
    pub fn is_active(&self) -> bool {
        !self.meta.is_terminating() && !self.has_finished()
    }

    /// Whether the pod is running and ready.
    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Running && self.ready
    }

    /// How long until a ready pod is available; zero if it is. One without a transition time never gets closer.
    pub fn available_in(&self, min_ready_seconds: u32, now: Timestamp) -> Option<Duration> {
        self.ready.then(|| time_to_available(self.ready_since, min_ready_seconds, now))
    }

    /// Whether the pod has been ready for long enough.
    pub fn is_available(&self, min_ready_seconds: u32, now: Timestamp) -> bool {
        self.available_in(min_ready_seconds, now) == Some(Duration::ZERO)
    }

    /// What most pods have nothing to say about.
    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&details::NONE)
    }

    /// Its volumes, devices and host name.
    pub fn ties(&self) -> &Ties {
        self.details().ties.as_deref().unwrap_or(&ties::NONE)
    }

    /// Whether the pod has succeeded or failed, which is final.
    pub fn has_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }
}

impl Cached for Pod {
    const ACCEPT: Accept = Accept::Protobuf;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        object.protobuf::<wire::Pod>()?.try_into()
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    /// An unreadable pod still counts, or its owner would create another.
    fn stand_in(meta: Meta, previous: Option<&Self>) -> Option<Self> {
        Some(Self { meta, ..previous.cloned().unwrap_or_default() })
    }
}

impl Typed for Pod {
    const RESOURCE: Resource = Resource::of::<v1::Pod>();
}
