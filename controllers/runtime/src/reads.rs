//! What a sync reads past the cache.

use kcm_client::{DecodeError, Encoded, Error, Path, Request, Resource};
use kcm_informer::{Cached, ObjectKey};

use crate::writer::{Writer, path, status_for_object};

impl Writer<'_> {
    /// Reads an object from the server, past the cache.
    pub fn get<T: Cached>(&self, resource: &Resource, key: &ObjectKey) -> Result<T, Error> {
        Ok(T::decode(&self.client.call(Request::get(path(resource, key)).accept(T::ACCEPT))?)?)
    }

    /// Like [`Writer::get`], with `None` if the server says that there is no such object.
    pub fn find<T: Cached>(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<T>, Error> {
        if self.draft.is_some() {
            // A read-only role cannot allow `get` on every kind without also allowing `pods/exec`.
            let by_name = Request::get(resource.collection(&key.namespace)).named(&key.name);
            return Ok(self.list(by_name, |_| true)?.pop());
        }
        match self.get::<T>(resource, key) {
            Err(error) if error.proves_absent(&key.name) => Ok(None),
            // Its missing UID must not pass for that of a successor.
            Ok(found) if found.meta().key.name != key.name => Err(status_for_object()),
            outcome => outcome.map(Some),
        }
    }

    /// Reads the objects of a collection that `filter` passes from the server, past the cache.
    pub fn list<T: Cached>(&self, request: Request, filter: impl Fn(&T) -> bool) -> Result<Vec<T>, Error> {
        let keep = |_, kept: &mut Vec<T>, object: &Encoded| {
            T::decode(object).map(|object| kept.extend(Some(object).filter(&filter)))
        };
        self.survey([request.accept(T::ACCEPT)], keep).pop().unwrap_or(Err(Error::Stopped))
    }

    /// See [`Client::survey`].
    pub fn survey<S: Default>(
        &self,
        requests: impl IntoIterator<Item = Request>,
        visit: impl Fn(usize, &mut S, &Encoded) -> Result<(), DecodeError>,
    ) -> Vec<Result<S, Error>> {
        self.client.survey(requests, visit)
    }

    /// Sends a GET for what no cache holds, such as metrics.
    pub fn read(&self, path: Path, query: &[(&'static str, &str)]) -> Result<Encoded, Error> {
        self.client
            .call(query.iter().fold(Request::get(path), |request, (name, value)| request.query(name, value)))
    }
}
