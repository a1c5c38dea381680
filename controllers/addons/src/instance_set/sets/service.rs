//! The headless Service of a set.

use std::collections::BTreeSet;

use kcm_common::metadata::{finalizers, if_unchanged};
use kcm_common::outcomes::all;
use kcm_informer::{Cached, Meta, ObjectKey, Typed};
use kcm_model::{Annotated, Service};
use kcm_runtime::{Result, Writer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::instance_set::children::{Children, Kind};
use crate::instance_set::model::pod::PodSpec;
use crate::instance_set::model::spec::SetSpec;
use crate::instance_set::model::views::InstanceSet;
use crate::instance_set::model::{Texts, keys, lacks_any, with};
use crate::instance_set::parent::Parent;
use crate::instance_set::planner::blueprint::headless_name;

/// Marks the annotations of a set that are meant for its Service.
const SUFFIX: &str = ".headless.its";

pub struct Services(pub Children<Service>);

/// The part of a Service that follows its set.
#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Routing {
    selector: Texts,
    ports: Vec<Port>,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Port {
    name: String,
    port: u16,
    protocol: String,
}

#[derive(Deserialize)]
struct Live {
    metadata: Annotated,
    spec: Routing,
}

impl Routing {
    /// `None` if the set wants no Service. `template` is the one without overrides.
    pub fn of(spec: &SetSpec, template: &PodSpec) -> Option<Self> {
        let (mut ports, mut names, mut numbers) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for port in template.containers.iter().flat_map(|container| &container.ports) {
            let protocol = if port.protocol.is_empty() { "TCP" } else { &port.protocol };
            // The server refuses a Service that has a port twice.
            if numbers.insert((port.container_port, protocol)) {
                let is_usable = !port.name.is_empty() && names.insert(&port.name);
                let name = if is_usable {
                    port.name.clone()
                } else {
                    format!("{}-{}", protocol.to_lowercase(), port.container_port)
                };
                ports.push(Port { name, port: port.container_port, protocol: protocol.to_owned() });
            }
        }
        let selector = with(spec.selector.match_labels.clone(), [keys::RELEASE_PHASE]);
        (!spec.disable_default_headless_service).then_some(Self { selector, ports })
    }
}

impl Services {
    /// Keeps the Service that `routing` asks for, and no other.
    pub fn keep(
        &self,
        set: &InstanceSet,
        parent: &Parent<'_>,
        routing: Option<Routing>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let (key, own) = (parent.key(&headless_name(parent.name())), self.0.of(parent));
        let is_labelled = |service: &Meta| Kind::Set.labelled_on(service) == Some(parent.name());
        let is_wanted = |service: &Meta| routing.is_some() && service.key == key && !service.is_terminating();
        // Those of a placed set that it does not own are there to be shipped.
        let is_stray = |service: &&Meta| {
            !is_wanted(service)
                && is_labelled(service)
                && (parent.owns(service) || set.annotations.get(keys::PLACEMENT).is_none())
        };
        let removed = all(own
            .iter()
            .map(|service| service.meta())
            .filter(is_stray)
            .map(|service| remove(parent, service, writer)));
        let (labels, live) =
            (parent.with_base_labels(Texts::new()), own.iter().find(|service| is_wanted(service.meta())));
        let Some(routing) = routing else { return removed };
        let annotations = set.annotations.iter().filter(|_| !set.is_delegating);
        let annotations = with(
            Texts::new(),
            annotations.filter_map(|(key, value)| Some((key.strip_suffix(SUFFIX)?, value))),
        );
        let mut body = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": routing});
        let kept = match live {
            None if self.0.informer.get(&key).is_some() => Ok(()),
            None => parent.create(&Service::RESOURCE, &[headless(parent, &key, body)], writer),
            Some(service) => {
                let (meta, Live { metadata, spec }) = (service.meta(), service.parse()?);
                if spec == routing
                    && !lacks_any(&meta.labels, &labels)
                    && !lacks_any(&metadata.annotations, &annotations)
                {
                    return removed.and(parent.adopt(&Service::RESOURCE, [meta].into_iter(), writer));
                }
                let dropped = spec.selector.keys().filter(|key| !routing.selector.contains_key(*key));
                dropped.for_each(|key| body["spec"]["selector"][key] = Value::Null);
                parent.patch(&Service::RESOURCE, meta, body, writer)
            }
        };
        removed.and(kept)
    }

    /// One step in the deletion of a set. Returns whether nothing is left to wait for.
    pub fn dismantle(&self, parent: &Parent<'_>, writer: &mut Writer<'_>) -> Result<bool> {
        let mut is_done = true;
        for service in self.0.of(parent) {
            let meta = service.meta();
            if parent.owns(meta) && !parent.is_orphaning() {
                remove(parent, meta, writer)?;
            } else if meta.has_finalizer(Kind::Set.finalizer()) {
                parent.patch(
                    &Service::RESOURCE,
                    meta,
                    json!({"metadata": finalizers(meta, Kind::Set.finalizer(), false)}),
                    writer,
                )?;
            } else {
                continue;
            }
            is_done = false;
        }
        Ok(is_done)
    }

    /// Lets go of what is being deleted after a set whose finalizer was taken off by hand.
    pub fn release_after(&self, set: &ObjectKey, writer: &mut Writer<'_>) -> Result<()> {
        for service in self.0.under(Kind::Set, set) {
            let meta = service.meta();
            if meta.is_terminating() && meta.has_finalizer(Kind::Set.finalizer()) {
                writer.patch(
                    &Service::RESOURCE,
                    &meta.key,
                    &if_unchanged(meta, json!({"metadata": finalizers(meta, Kind::Set.finalizer(), false)})),
                )?;
            }
        }
        Ok(())
    }
}

fn headless(parent: &Parent<'_>, key: &ObjectKey, mut body: Value) -> Value {
    let metadata = &mut body["metadata"];
    (metadata["name"], metadata["finalizers"]) = (key.name.as_str().into(), json!([Kind::Set.finalizer()]));
    metadata["ownerReferences"] = json!([parent.reference()]);
    let spec = &mut body["spec"];
    (spec["type"], spec["clusterIP"], spec["publishNotReadyAddresses"]) =
        ("ClusterIP".into(), "None".into(), true.into());
    body
}

/// This takes two syncs: the finalizer goes once the Service is being deleted.
fn remove(parent: &Parent<'_>, service: &Meta, writer: &mut Writer<'_>) -> Result<()> {
    if service.is_terminating() && service.has_finalizer(Kind::Set.finalizer()) {
        return parent.patch(
            &Service::RESOURCE,
            service,
            json!({"metadata": finalizers(service, Kind::Set.finalizer(), false)}),
            writer,
        );
    }
    parent.delete(&Service::RESOURCE, [service], writer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instance_set::model::read;

    #[test]
    fn every_port_gets_a_name_of_its_own_and_none_comes_twice() {
        let port =
            |name, number, protocol| json!({"name": name, "containerPort": number, "protocol": protocol});
        let containers = json!([{"ports": [port("sql", 1, ""), port("", 1, "UDP")]}, {"ports": [port("sql", 2, "TCP"), port("x", 1, "TCP")]}]);
        let routing =
            Routing::of(&SetSpec::default(), &read(&json!({"containers": containers}), "").unwrap()).unwrap();
        assert_eq!(Vec::from_iter(routing.ports.iter().map(|port| &port.name)), ["sql", "udp-1", "tcp-2"]);
    }
}
