//! Attaching and detaching. The tests play the CSI driver and the kubelet.

use std::time::{Duration, Instant};

use kcm_client::Resource;
use kcm_e2e::objects::{ATTACHMENTS, NODES, PODS, is_live, name, text};
use kcm_e2e::{Program, wait_eq, wait_eq_within, wait_for};
use serde_json::{Value, json};

use crate::depot::{DRIVER, Depot, FLAGS};

#[test]
fn a_disk_moves_only_once_it_is_unmounted_and_detached_also_across_a_restart() {
    let depot = Depot::own();
    ["a", "b"].iter().for_each(|node| depot.add_host(node));
    depot.add_bound("data", json!({}));
    depot.add_user("first", "a", "data");
    let attachment = wait_for("an attachment", || depot.attachments("a").pop());
    let spec = json!({"attacher": DRIVER, "nodeName": depot.named("a"), "source": {"persistentVolumeName": depot.named("data")}});
    assert_eq!((&attachment["spec"], name(&attachment).len()), (&spec, "csi-".len() + 64));
    depot.estate.set_status(
        &ATTACHMENTS,
        "",
        name(&attachment),
        json!({"attached": false, "attachError": {"message": "busy"}}),
    );
    depot.await_event(&[
        "attachdetach-controller Warning FailedAttachVolume: AttachVolume.Attach failed for volume",
        "busy",
    ]);
    assert_eq!(depot.listed("a").len(), 0);
    depot.attach("a");
    wait_eq(|| depot.listed("a"), [depot.disk("data")]);
    depot.await_event(&["Normal SuccessfulAttachVolume: AttachVolume.Attach succeeded for volume"]);
    depot.set_mounted("a", &["data"]);

    depot.add_user("second", "b", "data");
    depot.await_event(&[
        "Warning FailedAttachVolume: Multi-Attach error for volume",
        "Volume is already used by pod(s) first",
    ]);
    depot.estate.stop_manager();
    depot.remove_pod("first");
    depot.estate.start_manager(&FLAGS);
    depot.await_event(&[
        "Multi-Attach error for volume",
        "Volume is already exclusively attached to one node and can't be attached to another",
    ]);
    assert_eq!(
        (depot.attachments("a").iter().map(is_live).collect(), depot.attachments("b")),
        (vec![true], vec![])
    );
    depot.set_mounted("a", &[]);
    wait_for("a deletion", || depot.attachments("a").pop().filter(|own| !is_live(own)));
    assert_eq!(depot.attachments("b").len(), 0);
    depot.detach("a");
    depot.attach("b");
    wait_eq(|| depot.listed("b"), [depot.disk("data")]);
}

#[test]
fn a_shared_disk_is_on_both_nodes_and_leaves_with_a_finished_pod_or_a_dead_node() {
    let depot = Depot::shared();
    depot.add_bound("data", json!({"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}));
    for node in ["a", "b"] {
        depot.add_host(node);
        depot.add_user(node, node, "data");
        depot.attach(node);
        wait_eq(|| depot.listed(node), [depot.disk("data")]);
    }
    depot.set_status(&PODS, "a", json!({"phase": "Succeeded"}));
    depot.detach("a");

    depot.set_mounted("b", &["data"]);
    depot.remove_pod("b");
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"});
    depot.estate.api.patch(&NODES, "", &depot.named("b"), json!({"spec": {"taints": [taint]}}));
    depot.detach("b");
    depot.estate.wait_for_metric(
        r#"attach_detach_controller_attachdetach_controller_forced_detaches{reason="out-of-service"} 1"#,
    );
}

#[test]
fn a_mounted_disk_leaves_only_a_node_that_is_not_ready_and_only_after_six_minutes() {
    let depot = Depot::own();
    // In the order in which their clocks would run out.
    let nodes = ["ready", "unsure", "lost"];
    for node in nodes {
        depot.add_host(node);
        depot.add_bound(node, json!({}));
        depot.add_user(node, node, node);
        depot.attach(node);
        wait_eq(|| depot.listed(node), [depot.disk(node)]);
        depot.set_mounted(node, &[node]);
    }
    for node in &nodes[1..] {
        let status = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
        depot.estate.set_status(&NODES, "", &depot.named(node), status);
    }
    depot.add_user("mystery", "unsure", "no-such-claim");
    depot.add_host("slow");
    depot.add_bound("slow", json!({}));
    depot.add_user("slow", "slow", "slow");

    let start = Instant::now();
    nodes.iter().for_each(|node| depot.remove_pod(node));
    let is_attached = |node| depot.attachments(node).iter().any(is_live);
    wait_eq_within(Duration::from_mins(8), || is_attached("lost"), false);
    assert!(start.elapsed() >= Duration::from_mins(6), "detached after {:?}", start.elapsed());
    depot.detach("lost");
    depot.estate.wait_for_metric(
        r#"attach_detach_controller_attachdetach_controller_forced_detaches{reason="timeout"} "#,
    );
    depot.await_event(&[
        "Warning FailedAttachVolume",
        "timed out waiting for external-attacher of csi.example.com",
    ]);
    assert!(is_attached("ready"));
    // For all we know, the disk is that of the pod whose claim is missing.
    assert!(is_attached("unsure") || Program::under_test() == Program::Upstream);
}

#[test]
fn old_kinds_of_volume_go_to_their_drivers_and_some_need_no_attachment() {
    let depot = Depot::shared();
    let drivers = Resource::new("storage.k8s.io/v1", "CSIDriver", "csidrivers");
    depot.add_global(&drivers, "nfs", json!({"spec": {"attachRequired": false}}));
    depot.add_host("a");
    depot.add_bound("nfs", json!({"csi": {"driver": depot.named("nfs")}}));
    depot.add_bound("ebs", json!({"csi": null, "awsElasticBlockStore": {"volumeID": "aws://zone-a/vol-1"}}));
    let spec = json!({"claimRef": {"namespace": depot.name, "name": "gce"}, "csi": null, "gcePersistentDisk": {"pdName": "pd"}});
    depot.add_volume("gce", json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "us-east1-b__us-east1-c"}}, "spec": spec}));
    depot.add_claim("gce", json!({}));
    depot.await_claim("gce", "Bound gce");
    let claims = ["nfs", "ebs", "gce"].map(|claim| json!({"persistentVolumeClaim": {"claimName": claim}}));
    let inline = [
        json!({"awsElasticBlockStore": {"volumeID": "vol-2", "fsType": "xfs"}}),
        json!({"gcePersistentDisk": {"pdName": "inline", "readOnly": true, "partition": 1}}),
        json!({"cinder": {"volumeID": "cinder-1"}}),
        json!({"azureDisk": {"diskName": "d", "diskURI": "/subscriptions/s/disks/d", "kind": "Managed"}}),
        json!({"vsphereVolume": {"volumePath": "[store] d.vmdk"}}),
        json!({"iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2001-04.com.example:b", "lun": 2}}),
        json!({"fc": {"targetWWNs": ["a", "b"], "lun": 0}}),
    ];
    let volumes = claims
        .into_iter()
        .chain(inline)
        .zip('a'..)
        .map(|(source, name)| kcm_e2e::workloads::merged(source, json!({"name": name})));
    depot.add_pod("web", Some("a"), json!({"volumes": Value::from_iter(volumes)}));
    wait_eq(|| depot.attachments("a").len(), 7);
    let attachments = depot.attachments("a");
    attachments
        .iter()
        .for_each(|own| depot.estate.set_status(&ATTACHMENTS, "", name(own), json!({"attached": true})));
    let expected = [
        "csi/cinder.csi.openstack.org^cinder-1",
        "csi/csi.vsphere.vmware.com^[store] d.vmdk",
        "csi/disk.csi.azure.com^/subscriptions/s/disks/d",
        "csi/ebs.csi.aws.com^vol-1",
        "csi/ebs.csi.aws.com^vol-2",
        "csi/pd.csi.storage.gke.io^projects/UNSPECIFIED/regions/us-east1/disks/pd",
        "csi/pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/UNSPECIFIED/disks/inline",
        "fc/[a b]:0",
        "iscsi/192.0.2.1:iqn.2001-04.com.example:b:2",
    ];
    wait_eq(|| depot.listed("a"), expected.map(|name| format!("kubernetes.io/{name}")));

    let specs = attachments
        .iter()
        .map(|own| &own["spec"]["source"]["inlineVolumeSpec"])
        .filter(|spec| spec.is_object());
    let show = |spec: &Value| {
        format!(
            "{} {} {} {}",
            text(&spec["csi"]["driver"]),
            text(&spec["accessModes"][0]),
            spec["csi"]["fsType"],
            spec["csi"]["volumeAttributes"]
        )
    };
    let mut specs = Vec::from_iter(specs.map(show));
    specs.sort();
    let expected = [
        "cinder.csi.openstack.org ReadWriteOnce null null",
        "csi.vsphere.vmware.com ReadWriteOnce null null",
        r#"disk.csi.azure.com ReadWriteOnce "ext4" {"cachingmode":"ReadWrite","fstype":"ext4","kind":"Managed"}"#,
        r#"ebs.csi.aws.com ReadWriteOnce "xfs" {"partition":"0"}"#,
        r#"pd.csi.storage.gke.io ReadOnlyMany null {"partition":"1"}"#,
    ];
    assert_eq!(specs, expected);
    depot.remove_pod("web");
    wait_eq(|| (depot.attachments("a").len(), depot.listed("a").len()), (0, 0));
}
