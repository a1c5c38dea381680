//! What a pod as a whole requests and is limited to.

use std::collections::BTreeMap;

use bytes::Bytes;
use kcm_client::DecodeError;
use kcm_informer::wire::text;
use prost::Message;

use super::wire::{Container, ContainerStatus, Spec, Status};
use crate::{Quantity, ResourceList};

/// One entry of a `ResourceList`.
#[derive(Clone, Message)]
pub(crate) struct Amount {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, required, tag = "2")]
    quantity: QuantityText,
}

#[derive(Clone, Message)]
struct QuantityText {
    #[prost(bytes = "bytes", tag = "1")]
    text: Bytes,
}

#[derive(Message)]
pub(super) struct Requirements {
    #[prost(message, repeated, tag = "1")]
    limits: Vec<Amount>,
    #[prost(message, repeated, tag = "2")]
    pub requests: Vec<Amount>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Requests,
    Limits,
}

type Totals<'a> = BTreeMap<&'a [u8], Quantity>;

impl Amount {
    pub fn parse(&self) -> Result<(&[u8], Quantity), DecodeError> {
        let quantity = str::from_utf8(&self.quantity.text).ok().and_then(|text| text.parse().ok());
        Ok((
            &self.name,
            quantity.ok_or_else(|| DecodeError::new("an amount of a resource is not a quantity"))?,
        ))
    }
}

impl Side {
    fn of(self, requirements: &Requirements) -> &[Amount] {
        match self {
            Self::Requests => &requirements.requests,
            Self::Limits => &requirements.limits,
        }
    }

    /// The most that the pod needs at any time, as the scheduler and quota reckon it.
    pub fn total(self, spec: &Spec, status: &Status) -> Result<ResourceList, DecodeError> {
        let (mut running, mut peak) = (Totals::new(), Totals::new());
        // An init container runs beside the sidecars that come before it.
        for container in &spec.init_containers {
            if container.is_sidecar() {
                add(&mut running, self.of_running(container, &status.init_container_statuses, status)?);
            } else {
                let mut meanwhile = running.clone();
                add(&mut meanwhile, largest([self.of(&container.resources)])?);
                raise(&mut peak, meanwhile);
            }
        }
        for container in &spec.containers {
            add(&mut running, self.of_running(container, &status.container_statuses, status)?);
        }
        raise(&mut running, peak);
        running.extend(largest([self.of(&spec.resources)])?);

        let mut overhead = largest([&*spec.overhead])?;
        // Overhead sets no limit where there is none.
        overhead.retain(|name, _| {
            self == Self::Requests || running.get(name).is_some_and(|limit| !limit.is_zero())
        });
        add(&mut running, overhead);
        Ok(running.into_iter().map(|(name, amount)| (text(name), amount)).collect())
    }

    /// During a resize a container may hold the old amount or the new, unless the new one has been refused.
    fn of_running<'a>(
        self,
        container: &'a Container,
        statuses: &'a [ContainerStatus],
        pod: &Status,
    ) -> Result<Totals<'a>, DecodeError> {
        let status = statuses.iter().find(|status| status.name == container.name);
        let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?)))
        else {
            return largest([self.of(&container.resources)]);
        };
        let wanted = if pod.is_resize_infeasible() { &[] } else { self.of(&container.resources) };
        let allocated = if self == Self::Requests { &*status.allocated_resources } else { &[] };
        largest([wanted, self.of(actual), allocated])
    }
}

fn largest<const N: usize>(lists: [&[Amount]; N]) -> Result<Totals<'_>, DecodeError> {
    let mut totals = Totals::new();
    for amount in lists.into_iter().flatten() {
        raise(&mut totals, [amount.parse()?]);
    }
    Ok(totals)
}

fn add<'a>(totals: &mut Totals<'a>, more: Totals<'a>) {
    for (name, amount) in more {
        totals.entry(name).and_modify(|total| *total = *total + amount).or_insert(amount);
    }
}

fn raise<'a>(totals: &mut Totals<'a>, others: impl IntoIterator<Item = (&'a [u8], Quantity)>) {
    for (name, amount) in others {
        totals.entry(name).and_modify(|total| *total = amount.max(*total)).or_insert(amount);
    }
}
