//! The volume plugins that were once part of Kubernetes, and the CSI drivers that now do their work.

use kcm_informer::Labels;
use kcm_model::storage::PersistentVolume;
use kcm_model::{Disk, Plugin};
use serde_json::{Value, json};

pub const IN_TREE: &str = "kubernetes.io/";

const AZURE_FILE: &str = "kubernetes.io/azure-file";
const DRIVERS: [(Option<Plugin>, &str, &str); 7] = [
    (Some(Plugin::AwsEbs), "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    (Some(Plugin::AzureDisk), "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    (None, AZURE_FILE, "file.csi.azure.com"),
    (Some(Plugin::Cinder), "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    (Some(Plugin::GcePd), "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    (Some(Plugin::Portworx), "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    (Some(Plugin::Vsphere), "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

/// The driver that has taken over from the plugin of this name.
pub fn driver_for(plugin: &str) -> Option<&'static str> {
    DRIVERS.into_iter().find(|(_, name, _)| *name == plugin).map(|(_, _, driver)| driver)
}

fn name_of(disk: &Disk) -> Option<&'static str> {
    DRIVERS.into_iter().find(|(plugin, ..)| plugin.as_ref() == Some(&disk.plugin)).map(|(_, name, _)| name)
}

/// The name of the migrated plugin that a volume is written for.
pub fn plugin_of(volume: &PersistentVolume) -> Option<&'static str> {
    volume.disk.as_ref().and_then(name_of).or(volume.is_azure_file.then_some(AZURE_FILE))
}

/// The CSI driver of a disk, and what that calls it. `labels` are those of its PersistentVolume.
pub fn as_csi<'d>(disk: &'d Disk, labels: &Labels) -> Option<(&'d str, String)> {
    let handle = match &disk.plugin {
        Plugin::Csi { driver } => return Some((driver, disk.id.to_string())),
        Plugin::AwsEbs => disk
            .id
            .strip_prefix("aws://")
            .map_or(&*disk.id, |url| url.trim_end_matches('/').rsplit('/').next().unwrap_or(url))
            .to_owned(),
        Plugin::GcePd => format!("projects/UNSPECIFIED/{}/disks/{}", location(labels), disk.id),
        _ => disk.id.to_string(),
    };
    Some((driver_for(name_of(disk)?)?, handle))
}

fn location(labels: &Labels) -> String {
    let mut zones = ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"]
        .into_iter()
        .filter_map(|key| labels.get(key));
    let zones = zones.find(|zones| !zones.is_empty()).unwrap_or("UNSPECIFIED");
    match zones.split_once("__").and_then(|(first, _)| first.rsplit_once('-')) {
        Some((region, _)) => format!("regions/{region}"),
        None => format!("zones/{zones}"),
    }
}

/// The spec of a PersistentVolume for a disk that a pod names itself.
pub fn inline_spec(disk: &Disk, driver: &str, handle: &str) -> Value {
    let option = disk.option.as_str();
    let mut attributes = match disk.plugin {
        Plugin::AwsEbs => json!({"partition": option}),
        Plugin::GcePd => json!({"partition": if option == "0" { "" } else { option }}),
        Plugin::AzureDisk => json!({"kind": "Managed", "cachingmode": option, "fstype": disk.fs_type}),
        Plugin::Vsphere if !option.is_empty() => json!({"storagepolicyname": option}),
        _ => json!({}),
    };
    if disk.plugin == Plugin::AzureDisk {
        attributes
            .as_object_mut()
            .into_iter()
            .for_each(|attributes| attributes.retain(|_, value| value != ""));
    }
    json!({
        "csi": {"driver": driver, "volumeHandle": handle, "readOnly": disk.is_read_only, "fsType": disk.fs_type, "volumeAttributes": attributes},
        "accessModes": [if is_shared_inline(disk) { "ReadOnlyMany" } else { "ReadWriteOnce" }],
        "volumeMode": (disk.plugin == Plugin::GcePd).then_some("Filesystem"),
    })
}

/// Whether a disk that a pod names itself may be on several nodes at once.
pub fn is_shared_inline(disk: &Disk) -> bool {
    matches!(disk.plugin, Plugin::Iscsi | Plugin::FibreChannel)
        || (disk.plugin == Plugin::GcePd && disk.is_read_only)
}
