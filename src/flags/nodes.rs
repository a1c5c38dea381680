//! The flags of the controllers of nodes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use ipnet::IpNet;
use kcm_nodes::ipam::Pool;
use kcm_nodes::lifecycle;
use serde_json::{Value, json};

use super::{BOOL, above_zero, boolean, duration, finite};

#[derive(Debug, Args)]
pub struct NodeFlags {
    /// How often the health of nodes is looked at
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = above_zero)]
    node_monitor_period: Duration,

    /// How long a node may be silent before it is Unknown
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = duration)]
    node_monitor_grace_period: Duration,

    /// How long a new node may take to report at all
    #[arg(long, value_name = "DURATION", default_value = "1m0s", value_parser = duration)]
    node_startup_grace_period: Duration,

    /// Nodes a second, in each healthy zone, that get a taint which evicts their pods
    #[arg(long, value_name = "RATE", default_value = "0.1", value_parser = finite)]
    node_eviction_rate: f64,

    /// The same for a large zone that is unhealthy. In a small one, none does
    #[arg(long, value_name = "RATE", default_value = "0.01", value_parser = finite)]
    secondary_node_eviction_rate: f64,

    /// A zone with more nodes than this is large
    #[arg(long, value_name = "N", default_value_t = 50)]
    large_cluster_size_threshold: usize,

    /// A zone is unhealthy if this share of its nodes, and at least 3, are not ready
    #[arg(long, value_name = "SHARE", default_value = "0.55", value_parser = finite)]
    unhealthy_zone_threshold: f64,

    /// Give each node a range of --cluster-cidr
    #[arg(long, value_name = BOOL, default_value = "false", value_parser = boolean)]
    pub allocate_node_cidrs: bool,

    /// How those are chosen. There is only one way
    #[arg(long, value_name = "TYPE", default_value = "RangeAllocator")]
    cidr_allocator_type: String,

    /// The range for pods, or one of each family
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    cluster_cidr: String,

    /// The ranges for Services, of which no node gets a part
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    service_cluster_ip_range: String,

    /// The prefix length of a node's range, if there is one family
    #[arg(long, value_name = "N", default_value_t = 0)]
    node_cidr_mask_size: u8,

    /// That of its IPv4 range; 24 unless given
    #[arg(long, value_name = "N", default_value_t = 0)]
    node_cidr_mask_size_ipv4: u8,

    /// That of its IPv6 range; 64 unless given
    #[arg(long, value_name = "N", default_value_t = 0)]
    node_cidr_mask_size_ipv6: u8,
}

fn ranges(flag: &str, list: &str) -> Result<Vec<IpNet>> {
    let texts = list.split(',').map(str::trim).filter(|text| !text.is_empty());
    let ranges: Vec<IpNet> =
        texts.map(|text| text.parse().with_context(|| format!("{flag}: {text:?}"))).collect::<Result<_>>()?;
    match ranges[..] {
        [] | [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(ranges),
        _ => bail!("{flag} takes at most one range of each family"),
    }
}

impl NodeFlags {
    /// For `/configz`.
    pub fn sections(&self) -> Value {
        json!({
            "KubeCloudShared": {
                "NodeMonitorPeriod": format!("{:?}", self.node_monitor_period),
                "AllocateNodeCIDRs": self.allocate_node_cidrs,
                "CIDRAllocatorType": self.cidr_allocator_type,
                "ClusterCIDR": self.cluster_cidr,
            },
            "NodeIPAMController": {
                "ServiceCIDR": self.service_cluster_ip_range,
                "NodeCIDRMaskSize": self.node_cidr_mask_size,
                "NodeCIDRMaskSizeIPv4": self.node_cidr_mask_size_ipv4,
                "NodeCIDRMaskSizeIPv6": self.node_cidr_mask_size_ipv6,
            },
            "NodeLifecycleController": {
                "NodeMonitorGracePeriod": format!("{:?}", self.node_monitor_grace_period),
                "NodeStartupGracePeriod": format!("{:?}", self.node_startup_grace_period),
                "NodeEvictionRate": self.node_eviction_rate,
                "SecondaryNodeEvictionRate": self.secondary_node_eviction_rate,
                "LargeClusterSizeThreshold": self.large_cluster_size_threshold,
                "UnhealthyZoneThreshold": self.unhealthy_zone_threshold,
            },
        })
    }

    pub fn lifecycle(&self) -> lifecycle::Settings {
        lifecycle::Settings {
            period: self.node_monitor_period,
            grace: self.node_monitor_grace_period,
            startup_grace: self.node_startup_grace_period,
            rate: self.node_eviction_rate,
            secondary_rate: self.secondary_node_eviction_rate,
            large_zone: self.large_cluster_size_threshold,
            unhealthy_share: self.unhealthy_zone_threshold,
        }
    }

    pub fn service_ranges(&self) -> Result<Vec<IpNet>> {
        ranges("--service-cluster-ip-range", &self.service_cluster_ip_range)
    }

    pub fn pools(&self) -> Result<Vec<Pool>> {
        ensure!(
            self.cidr_allocator_type == "RangeAllocator",
            "--cidr-allocator-type can only be RangeAllocator"
        );
        let ranges = ranges("--cluster-cidr", &self.cluster_cidr)?;
        ensure!(!ranges.is_empty(), "--allocate-node-cidrs needs --cluster-cidr");
        let (either, by_family) =
            (self.node_cidr_mask_size, [self.node_cidr_mask_size_ipv4, self.node_cidr_mask_size_ipv6]);
        ensure!(
            either == 0 || (ranges.len() == 1 && by_family == [0, 0]),
            "--node-cidr-mask-size is for one family, and goes with no other size"
        );
        let pool = |range: &IpNet| {
            let family = usize::from(range.addr().is_ipv6());
            ensure!(
                ranges.len() == 2 || by_family[1 - family] == 0,
                "--node-cidr-mask-size-ipv{} is for a family that --cluster-cidr lacks",
                [6, 4][family]
            );
            let prefix = [either, by_family[family]]
                .into_iter()
                .find(|&prefix| prefix != 0)
                .unwrap_or([24, 64][family]);
            Pool::new(*range, prefix)
                .with_context(|| format!("--cluster-cidr: {range} cannot be cut into ranges of /{prefix}"))
        };
        ranges.iter().map(pool).collect()
    }
}
