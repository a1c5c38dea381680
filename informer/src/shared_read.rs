//! Lets threads that all need a fresh answer share one request.

use std::time::Instant;

use parking_lot::Mutex;

/// The outcome of the last read, and when that began.
pub struct SharedRead<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> SharedRead<T> {
    /// The outcome of a read that began after this call did: `read`, or that of a thread that waited with us.
    pub fn get(&self, read: impl FnOnce() -> T) -> T {
        let asked = Instant::now();
        reuse_or_read(&mut self.0.lock(), asked, read)
    }

    /// The outcome of a read that began after `since`, or `None` while another thread is reading.
    pub fn try_get(&self, since: Instant, read: impl FnOnce() -> T) -> Option<T> {
        Some(reuse_or_read(&mut *self.0.try_lock()?, since, read))
    }
}

fn reuse_or_read<T: Clone>(last: &mut Option<(Instant, T)>, since: Instant, read: impl FnOnce() -> T) -> T {
    match last {
        Some((began, outcome)) if *began > since => outcome.clone(),
        _ => last.insert((Instant::now(), read())).1.clone(),
    }
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_read_that_began_after_the_question_is_shared() {
        let (shared, before) = (SharedRead::default(), Instant::now() - Duration::from_millis(1));
        let mut during = before;
        assert_eq!(shared.get(|| (during = Instant::now(), 1).1), 1);
        assert_eq!([shared.try_get(before, || 2), shared.try_get(during, || 3)], [Some(1), Some(3)]);
    }
}
