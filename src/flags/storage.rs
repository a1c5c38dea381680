//! The flags of the controllers of volumes.

use std::time::Duration;

use clap::{Args, value_parser};
use kcm_storage::binder;
use serde_json::{Value, json};

use super::{BOOL, above_zero, boolean};

#[derive(Debug, Args)]
pub struct StorageFlags {
    /// How often a claim that is not bound says why
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = above_zero)]
    pvclaimbinder_sync_period: Duration,

    /// Ask the provisioner of a claim's class for a volume
    #[arg(long, value_name = BOOL, default_value = "true", value_parser = boolean)]
    enable_dynamic_provisioning: bool,

    /// Never detach a mounted volume from a node that is not ready, unless the node is tainted as out of service
    #[arg(long, value_name = BOOL, default_value = "false", value_parser = boolean)]
    pub disable_force_detach_on_timeout: bool,

    /// Pods whose ephemeral volumes may be made at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_ephemeralvolume_syncs: u16,
}

impl StorageFlags {
    /// For `/configz`.
    pub fn sections(&self) -> Value {
        json!({
            "AttachDetachController": {"disableForceDetachOnTimeout": self.disable_force_detach_on_timeout},
            "EphemeralVolumeController": {"ConcurrentEphemeralVolumeSyncs": self.concurrent_ephemeralvolume_syncs},
            "PersistentVolumeBinderController": {
                "PVClaimBinderSyncPeriod": format!("{:?}", self.pvclaimbinder_sync_period),
                "VolumeConfiguration": {"EnableDynamicProvisioning": self.enable_dynamic_provisioning},
            },
        })
    }

    pub fn binder(&self) -> binder::Settings {
        binder::Settings {
            period: self.pvclaimbinder_sync_period,
            provisions: self.enable_dynamic_provisioning,
        }
    }
}
