//! Shares the in-flight limit: a free slot goes to the waiting component that holds the fewest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::limit::Limit;

#[derive(Default)]
pub(crate) struct Gate(Mutex<State>);

#[derive(Default)]
struct State {
    limit: Limit,
    in_flight: usize,
    components: Vec<Component>,
    turn: u64,
}

#[derive(Default)]
struct Component {
    in_flight: usize,
    last_turn: u64,
    waiting: VecDeque<oneshot::Sender<Slot>>,
}

/// One request in flight, until dropped.
pub(crate) struct Slot {
    gate: Arc<Gate>,
    component: usize,
    granted: Instant,
}

impl Gate {
    pub fn register(&self) -> usize {
        let mut state = self.0.lock();
        state.components.push(Component::default());
        state.components.len() - 1
    }

    pub async fn enter(self: &Arc<Self>, component: usize) -> Option<Slot> {
        let (grant, granted) = oneshot::channel();
        self.0.lock().components[component].waiting.push_back(grant);
        self.grant_free_slots();
        granted.await.ok()
    }

    fn grant_free_slots(self: &Arc<Self>) {
        loop {
            let Some((component, grant)) = self.0.lock().next_in_line() else { return };
            // Sent without the lock: if the waiter has just given up, the slot is dropped here.
            drop(grant.send(Slot { gate: self.clone(), component, granted: Instant::now() }));
        }
    }
}

impl State {
    fn next_in_line(&mut self) -> Option<(usize, oneshot::Sender<Slot>)> {
        while self.in_flight < self.limit.get() {
            let waiting = self.components.iter_mut().enumerate().filter(|(_, c)| !c.waiting.is_empty());
            let (index, component) = waiting.min_by_key(|(_, c)| (c.in_flight, c.last_turn))?;
            if let Some(grant) = component.waiting.pop_front().filter(|grant| !grant.is_closed()) {
                self.turn += 1;
                self.in_flight += 1;
                component.in_flight += 1;
                component.last_turn = self.turn;
                return Some((index, grant));
            }
        }
        None
    }
}

impl Slot {
    pub fn answered(&self, throttled: bool) {
        self.gate.0.lock().limit.observe(self.granted, self.granted.elapsed(), throttled);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.gate.0.lock();
        state.in_flight -= 1;
        state.components[self.component].in_flight -= 1;
        drop(state);
        self.gate.grant_free_slots();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_quiet_component_overtakes_a_busy_one_and_no_slot_leaks() {
        let gate = Arc::new(Gate::default());
        let (busy, quiet) = (gate.register(), gate.register());
        let mut slots: Vec<_> = std::iter::from_fn(|| gate.enter(busy).now_or_never()).collect();
        assert_eq!(slots.len(), 64);

        let (mut first, mut second) = (gate.enter(busy).boxed(), gate.enter(quiet).boxed());
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        slots.pop();
        assert!((&mut first).now_or_never().is_none());
        assert!(second.now_or_never().is_some());

        drop((first, slots));
        assert_eq!(gate.0.lock().in_flight, 0);
    }
}
