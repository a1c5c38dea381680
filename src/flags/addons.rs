//! The flags of the add-ons, under the names that their originals use.

use clap::{Args, value_parser};
use kcm_addons::instance_set;
use kcm_addons::vpa_butler::{self, CONTROLLED_VALUES, UPDATE_MODES};
use kcm_model::Quantity;

use super::{BOOL, boolean};

#[derive(Debug, Args)]
pub struct AddonFlags {
    /// For the VPAs of vpa-butler: Off, Initial, Recreate or Auto
    #[arg(long, value_name = "MODE", default_value = "Off", value_parser = update_mode)]
    default_vpa_update_mode: String,

    /// What the VPAs of vpa-butler control
    #[arg(long, value_name = "VALUES", default_value = "RequestsOnly", value_parser = CONTROLLED_VALUES)]
    default_vpa_supported_values: String,

    /// The least CPU that the VPAs of vpa-butler recommend
    #[arg(long, value_name = "QUANTITY", default_value = "50m")]
    default_min_allowed_cpu: Quantity,

    /// The least memory that the VPAs of vpa-butler recommend
    #[arg(long, value_name = "QUANTITY", default_value = "48Mi")]
    default_min_allowed_memory: Quantity,

    /// How much of a node the VPAs of vpa-butler may give to one pod
    #[arg(long, value_name = "PERCENT", default_value_t = 72, value_parser = value_parser!(u8).range(1..=100))]
    capacity_percent: u8,
}

/// Charts quote the value, since YAML takes a bare Off for false.
fn update_mode(text: &str) -> Result<String, String> {
    let mode = text.trim_matches('"');
    UPDATE_MODES
        .contains(&mode)
        .then(|| mode.to_owned())
        .ok_or_else(|| format!("not one of {}", UPDATE_MODES.join(", ")))
}

impl AddonFlags {
    pub fn vpa_butler(&self) -> vpa_butler::Settings {
        vpa_butler::Settings {
            update_mode: self.default_vpa_update_mode.clone(),
            controlled_values: self.default_vpa_supported_values.clone(),
            min_cpu: self.default_min_allowed_cpu,
            min_memory: self.default_min_allowed_memory,
            capacity_percent: self.capacity_percent,
        }
    }
}

/// The original reads most of these from its environment.
#[derive(Debug, Args)]
pub struct InstanceSetFlags {
    /// The namespaces whose InstanceSets and Instances are run; without any, all
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    managed_namespaces: Vec<String>,

    /// Change a pod's CPU and memory without recreating it
    #[arg(long, env, value_name = BOOL, default_value = "false", value_parser = boolean)]
    in_place_pod_vertical_scaling: bool,

    /// Leave a running pod's CPU and memory as they are
    #[arg(long, env, value_name = BOOL, default_value = "false", value_parser = boolean)]
    ignore_pod_vertical_scaling: bool,

    /// A status compresses a map of more revisions than this
    #[arg(long, env, value_name = "N", default_value_t = 1024)]
    max_plain_revision_count: usize,

    /// Workers for each of the add-on's queues
    #[arg(long, env, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    pub kubeblocks_reconcile_workers: u16,

    /// The end of the host names that a switchover is told
    #[arg(long, env, value_name = "DOMAIN", default_value = "cluster.local")]
    kubernetes_cluster_domain: String,

    /// The image of KubeBlocks' own containers, which are upgraded in place under any policy
    #[arg(long, env, value_name = "IMAGE", default_value = "apecloud/kubeblocks-tools:latest")]
    kubeblocks_tools_image: String,
}

impl InstanceSetFlags {
    pub fn settings(&self) -> instance_set::Settings {
        let namespaces =
            self.managed_namespaces.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        instance_set::Settings {
            namespaces: namespaces.map(str::to_owned).collect(),
            resizing: match (self.ignore_pod_vertical_scaling, self.in_place_pod_vertical_scaling) {
                (true, _) => instance_set::Resizing::Ignore,
                (false, true) => instance_set::Resizing::InPlace,
                (false, false) => instance_set::Resizing::Recreate,
            },
            max_plain_revisions: self.max_plain_revision_count,
            cluster_domain: self.kubernetes_cluster_domain.clone(),
            tools_image: self.kubeblocks_tools_image.clone(),
        }
    }
}
