//! The reconciler of Instances: one pod, its claims and its assistant objects.

use jiff::Timestamp;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Labels};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::Value;

use super::assistants::{Checked, Provider};
use super::children::Kind;
use super::model::name::Name;
use super::model::spec::{Fate, InstanceSpec, Retention, UpdateType, read_spec};
use super::model::status::{AVAILABLE, FAILURE, InstanceStatus, READY, RESTRICTED, Verdicts};
use super::model::views::{Instance, spec_of};
use super::model::{Flaw, Texts, keys, read, with};
use super::parent::{Parent, SOON, report};
use super::planner::blueprint::Blueprint;
use super::planner::order::{Rules, Scaling};
use super::planner::revisions::{self, Maker, Stored};
use super::planner::roster::Roster;
use super::pods::claims::Claims;
use super::pods::{Flock, Keeper, Origin, Round};
use super::{Parts, Settings};

struct Host {
    keeper: Keeper,
    assistants: Provider,
    settings: Settings,
}

/// The controller of the Instances in the manager's own cluster.
pub fn controller(Parts { factory, client, settings, .. }: Parts<'_>) -> Result<Box<dyn AnyController>> {
    let (own, keeper) = (factory.informer::<Instance>()?, Keeper::new(factory)?);
    let builder = keeper.wire(Builder::new("instance-controller", client, &own), Kind::Instance);
    let (assistants, builder) = Provider::wire(factory, &own, builder)?;
    Ok(Box::new(builder.build(Host { keeper, assistants, settings })))
}

/// The roster of an Instance with this spec, and the change to its annotation of revisions that is due.
pub fn plan(instance: &Instance, spec: &Value) -> Result<(Roster, Option<Value>), Flaw> {
    let (meta, status) = (instance.meta(), &instance.status);
    let is_observed = status.observed_generation == meta.generation;
    let wanted = with(Texts::new(), is_observed.then_some((&*meta.key.name, &*status.pod.update_revision)));
    roster_of(
        meta.key.name.as_str().into(),
        spec,
        &instance.annotations,
        &Stored { wanted, ..Stored::default() },
    )
}

pub fn roster_of(
    name: Name,
    spec: &Value,
    annotations: &Labels,
    stored: &Stored,
) -> Result<(Roster, Option<Value>), Flaw> {
    let template = read::<InstanceSpec>(spec, "spec")?.instance_template_name;
    let mut roster =
        Roster::of_one(name, Blueprint { name: template, ..Blueprint::new(spec, &Default::default())? });
    let aliases = revisions::assign(&mut roster, Maker::Instance, annotations, stored)?;
    Ok((roster, aliases))
}

impl Reconciler for Host {
    type Object = Instance;
    type State = (Notices, Checked);

    fn sync(
        &self,
        instance: &Instance,
        (notices, checked): &mut Self::State,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let parent = Parent { kind: Kind::Instance, meta: instance.meta(), settings: &self.settings };
        parent.reconcile(notices, writer, |notices, writer| {
            let spec = spec_of(instance)?;
            let (retention, is_scaled_in) = (Retention::in_any(&spec), spec["scaledDown"] == true);
            let fate = match spec.get("scaledDown") {
                None | Some(Value::Bool(false)) => retention.when_deleted,
                Some(Value::Bool(true)) => retention.when_scaled,
                Some(_) => Fate::Retain,
            };
            if parent.meta.is_terminating() {
                let is_bare = self.keeper.dismantle(&parent, fate, is_scaled_in, writer)?;
                let is_alone = self.assistants.withdraw(&parent, instance, writer)?;
                return if is_bare && is_alone { parent.release(writer) } else { Ok(Next::Idle) };
            }
            let owned = Claims::new(&self.keeper, &parent).align_owners(fate, writer);
            let assisted = self.assistants.provide(&parent, &spec, checked, writer);
            let next = self.run(instance, &parent, &spec, fate, notices, writer)?;
            owned.and(assisted).map(|()| next)
        })
    }
}

impl Host {
    fn run(
        &self,
        instance: &Instance,
        parent: &Parent<'_>,
        json: &Value,
        claims_fate: Fate,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let ((spec, care), (roster, aliases)) = (read_spec::<InstanceSpec>(json)?, plan(instance, json)?);
        if let Some(aliases) = aliases {
            return parent.edit(serde_json::json!({"annotations": {keys::ALIASES: aliases}}), writer);
        }
        let set_name = &spec.instance_set_name;
        let origin = Origin {
            parent,
            set_name,
            care: &care,
            claims_fate,
            proposed_account: None,
            nodes: Texts::new(),
        };
        let flock = Flock::new(&self.keeper, origin, &roster, self.keeper.pods_of(parent));
        let (rules, standings) = (Rules::for_one(&care.roles), flock.standings());
        let wanted = roster.names().filter(|_| instance.annotations.get(keys::STOPPED).is_none()).collect();

        let Scaling { create, remove } = rules.scale(&wanted, &standings);
        let maintained = flock.maintain(writer);
        let scaled = flock.remove(&remove, Fate::Retain, writer).and_then(|()| flock.create(&create, writer));
        let round = match spec.instance_update_strategy_type {
            UpdateType::RollingUpdate => flock.update(&rules.round(&wanted, &standings), notices, writer),
            UpdateType::OnDelete => Ok(Round::Done),
        };

        let status = describe(instance, &flock, &roster, round.as_ref().ok());
        writer.retry_within(flock.next_change());
        let reported = report(instance, &instance.status, &status, writer);
        let next =
            Next::earliest([flock.next_change(), scaled?, (round? == Round::Postponed).then_some(SOON)]);
        maintained.and(reported).map(|()| next)
    }
}

fn describe(
    instance: &Instance,
    flock: &Flock<'_>,
    roster: &Roster,
    round: Option<&Round>,
) -> InstanceStatus {
    let (generation, name) = (instance.meta().generation, Name::from(&*instance.meta().key.name));
    let (mut pod, has_failed) = flock.observe(&name);
    pod.update_revision =
        roster.get(&name).map(|blueprint| blueprint.revision.wanted.clone()).unwrap_or_default();
    let mut conditions = instance.status.conditions.clone();
    let mut verdicts = Verdicts { conditions: &mut conditions, generation, now: Timestamp::now() };
    verdicts.judge(READY, (!pod.ready).then_some(&*name));
    verdicts.judge(AVAILABLE, (!pod.available).then_some(&*name));
    verdicts.flag(FAILURE, has_failed.then_some(&*name));
    round
        .into_iter()
        .for_each(|round| verdicts.flag(RESTRICTED, matches!(round, Round::Restricted(_)).then_some(&*name)));
    InstanceStatus {
        observed_generation: generation,
        pod,
        conditions,
        others: instance.status.others.clone(),
    }
}
