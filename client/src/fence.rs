//! Stops writes the moment that leadership can no longer be assumed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;

use crate::Error;

/// A deadline after which no write is started. It is shut until first opened, and for good once it has lapsed.
///
/// It goes by the clock and not by a signal, so it also holds in a process that was frozen and has just been thawed.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    /// Whether writes may be started now.
    pub fn is_open(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() < deadline)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        *self.0.lock()
    }

    pub(crate) fn move_to(&self, deadline: Instant) {
        let mut current = self.0.lock();
        if current.is_none_or(|current| Instant::now() < current) {
            *current = Some(deadline);
        }
    }

    /// A request body that is withheld if the fence shuts while the request waits for a connection or a stream.
    pub(crate) fn guard(&self, bytes: Bytes) -> reqwest::Body {
        reqwest::Body::wrap(Guarded { bytes: Some(bytes), fence: self.clone() })
    }
}

struct Guarded {
    bytes: Option<Bytes>,
    fence: Fence,
}

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let bytes = self.bytes.take();
        Poll::Ready(
            bytes
                .map(|bytes| if self.fence.is_open() { Ok(Frame::data(bytes)) } else { Err(Error::Stopped) }),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.as_ref().map_or(0, Bytes::len) as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http_body::Body;

    use super::*;

    #[test]
    fn a_lapsed_fence_stays_shut_and_withholds_waiting_bodies() {
        let (fence, later) = (Fence::default(), Instant::now() + Duration::from_secs(3600));
        let is_sent = |mut body: reqwest::Body| {
            matches!(
                Pin::new(&mut body).poll_frame(&mut Context::from_waker(std::task::Waker::noop())),
                Poll::Ready(Some(Ok(_)))
            )
        };
        assert!(!fence.is_open());
        fence.move_to(later);
        let [early, late] = [(); 2].map(|()| fence.guard("{}".into()));
        assert!(is_sent(early));
        fence.move_to(Instant::now());
        fence.move_to(later);
        assert!(!fence.is_open() && !is_sent(late));
    }
}
