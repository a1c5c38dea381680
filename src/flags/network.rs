//! The flags of the controllers of endpoints.

use std::time::Duration;

use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::duration;

#[derive(Debug, Args)]
pub struct NetworkFlags {
    /// Services whose Endpoints may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_endpoint_syncs: u16,

    /// How long a change of a pod waits for others before it reaches Endpoints
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub endpoint_updates_batch_period: Duration,

    /// Services whose EndpointSlices may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=50))]
    pub concurrent_service_endpoint_syncs: u16,

    /// How long a change of a pod waits for others before it reaches an EndpointSlice
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub endpointslice_updates_batch_period: Duration,

    /// The most endpoints that a slice is given
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u16).range(1..=1000))]
    pub max_endpoints_per_slice: u16,

    /// Endpoints that may be mirrored at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=50))]
    pub mirroring_concurrent_service_endpoint_syncs: u16,

    /// How long a change of Endpoints waits for others before it is mirrored
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub mirroring_endpointslice_updates_batch_period: Duration,

    /// The most addresses of a subset that are mirrored
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..=1000))]
    pub mirroring_max_endpoints_per_subset: u16,
}

impl NetworkFlags {
    /// For `/configz`.
    pub fn sections(&self) -> Value {
        json!({
            "EndpointController": {
                "ConcurrentEndpointSyncs": self.concurrent_endpoint_syncs,
                "EndpointUpdatesBatchPeriod": format!("{:?}", self.endpoint_updates_batch_period),
            },
            "EndpointSliceController": {
                "ConcurrentServiceEndpointSyncs": self.concurrent_service_endpoint_syncs,
                "MaxEndpointsPerSlice": self.max_endpoints_per_slice,
                "EndpointUpdatesBatchPeriod": format!("{:?}", self.endpointslice_updates_batch_period),
            },
            "EndpointSliceMirroringController": {
                "MirroringConcurrentServiceEndpointSyncs": self.mirroring_concurrent_service_endpoint_syncs,
                "MirroringMaxEndpointsPerSubset": self.mirroring_max_endpoints_per_subset,
                "MirroringEndpointUpdatesBatchPeriod": format!("{:?}", self.mirroring_endpointslice_updates_batch_period),
            },
        })
    }
}
