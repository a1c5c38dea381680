//! The order of ports and subsets. Upstream rewrites Endpoints that have another than its own, which goes by a hash of how
//! Go prints each.

use kcm_model::endpoints::{Address, Port, Subset};

/// Pods on the host's network share an IP.
pub fn identity(address: &Address) -> (&str, &str) {
    (&address.ip, address.target_ref.as_ref().map_or("", |target| &target.uid))
}

pub fn sort(subsets: &mut [Subset]) {
    for subset in &mut *subsets {
        for addresses in [&mut subset.addresses, &mut subset.not_ready_addresses] {
            addresses.sort_by(|a, b| identity(a).cmp(&identity(b)));
        }
        subset.ports.sort_by_cached_key(|own| hash(&format!("(v1.EndpointPort){}", port(own))));
    }
    subsets.sort_by_cached_key(|Subset { addresses, not_ready_addresses, ports }| {
        let (ready, unready) = (list(addresses, address), list(not_ready_addresses, address));
        hash(&format!(
            "(v1.EndpointSubset){{Addresses:([]v1.EndpointAddress){ready} NotReadyAddresses:([]v1.EndpointAddress){unready} Ports:([]v1.EndpointPort){}}}",
            list(ports, port)
        ))
    });
}

fn hash(text: &str) -> [u8; 16] {
    md5::compute(text).0
}

fn list<T>(items: &[T], print: fn(&T) -> String) -> String {
    if items.is_empty() {
        "<nil>".to_owned()
    } else {
        format!("[{}]", Vec::from_iter(items.iter().map(print)).join(" "))
    }
}

fn port(Port { name, port, protocol, app_protocol }: &Port) -> String {
    let app_protocol = app_protocol.as_deref().unwrap_or("<nil>");
    format!(
        "{{Name:(string){name} Port:(int32){port} Protocol:(v1.Protocol){protocol} AppProtocol:(*string){app_protocol}}}"
    )
}

fn address(Address { ip, target_ref, hostname, node_name }: &Address) -> String {
    let target = target_ref.as_ref().map_or("<nil>".to_owned(), |own| {
        format!(
            "{{Kind:(string){} Namespace:(string){} Name:(string){} UID:(types.UID){} APIVersion:(string) ResourceVersion:(string) FieldPath:(string)}}",
            own.kind, own.namespace, own.name, own.uid
        )
    });
    let node = node_name.as_deref().unwrap_or("<nil>");
    format!(
        "{{IP:(string){ip} Hostname:(string){hostname} NodeName:(*string){node} TargetRef:(*v1.ObjectReference){target}}}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_in_the_order_that_upstream_gives_them() {
        let port =
            |port| Port { name: format!("p{port}").into(), port, protocol: "TCP".into(), app_protocol: None };
        let mut subsets = [Subset { ports: (1..=8).map(port).collect(), ..Subset::default() }];
        sort(&mut subsets);
        assert_eq!(subsets[0].ports, [4, 2, 7, 5, 3, 1, 8, 6].map(port));
    }
}
