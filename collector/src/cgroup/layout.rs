//! What systemd, the kubelet and container runtimes encode in a cgroup's path.

const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
const PODS: &str = "kubepods";
const CONTAINER_ID_LENGTH: usize = 64;

/// Whether systemd could have made a cgroup of this name.
pub fn is_unit_or_slice(name: &str) -> bool {
    is_unit(name) || name.ends_with(".slice")
}

fn is_unit(name: &str) -> bool {
    UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// systemd puts `_` before a name that could clash with a controller's file.
pub fn unescape_unit(name: &str) -> &str {
    name.strip_prefix('_').unwrap_or(name)
}

/// The unit that owns the cgroup. A user's manager gives way to the units that it runs.
pub fn unit(path: &str) -> Option<&str> {
    let mut units = path.split('/').filter(|name| is_unit(name));
    let outer = units.next()?;
    let inner = units.next().filter(|_| outer.starts_with("user@"));
    Some(unescape_unit(inner.unwrap_or(outer)))
}

/// Whether it lies in the kubelet's tree.
pub fn is_for_pods(path: &str) -> bool {
    path.contains(PODS)
}

/// The UID of the innermost pod, as the kubelet's log directories spell it.
pub fn pod_uid(path: &str) -> Option<String> {
    let below_kubepods = &path[path.find(PODS)?..];
    below_kubepods.rsplit(['/', ':']).find_map(|name| {
        let (_, uid) = name.trim_end_matches(".slice").rsplit_once("pod")?;
        // The systemd driver writes `_` for `-`. A static pod's UID is a hash with neither.
        let is_uid = uid.len() >= 32 && uid.split(['-', '_']).all(is_hex);
        is_uid.then(|| uid.replace('_', "-"))
    })
}

/// The id of the innermost container.
pub fn container_id(path: &str) -> Option<&str> {
    container_ids(path).next_back()
}

/// The id of each container around the cgroup, outermost first.
pub fn container_ids(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    // conmon watches a container from outside, under the container's id.
    let names = path.split('/').filter(|name| !name.contains("conmon-"));
    names.filter_map(|name| {
        let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
        (id.len() == CONTAINER_ID_LENGTH && is_hex(id)).then_some(id)
    })
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "3f4e1a9c0b7d2e5f8a6b4c1d9e0f7a2b5c8d3e6f1a4b7c0d9e2f5a8b3c6d1e4f";
    const UID: &str = "7c1f0e52-9b3a-4d6e-8f21-0a5b6c7d8e9f";

    fn expand(template: &str) -> String {
        let path = template.replace("U_ID", &UID.replace('-', "_"));
        path.replace("UID", UID).replace("ID", ID)
    }

    #[test]
    fn finds_pods_and_containers_under_each_driver_and_runtime() {
        for template in [
            "/kubepods/burstable/podUID/ID",
            "/kubepods/podUID/crio-ID",
            "/kubepods.slice/kubepods-podU_ID.slice/cri-containerd-ID.scope",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_ID.slice/docker-ID.scope",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/crio-ID.scope/container",
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/cri-containerd-ID.scope",
            "/system.slice/containerd.service/kubepods-burstable-podU_ID.slice:cri-containerd:ID",
        ] {
            let path = expand(template);
            assert_eq!(pod_uid(&path).as_deref(), Some(UID), "{template}");
            assert_eq!(container_id(&path), Some(ID), "{template}");
        }
    }

    #[test]
    fn finds_containers_outside_pods() {
        for template in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/system.slice/docker-ID.scope/system.slice/cron.service",
            "/machine.slice/libpod-ID.scope/container",
            "/libpod_parent/libpod-ID",
            "/system.slice/web.service/libpod-payload-ID",
            "/system.slice/nerdctl-ID.scope",
        ] {
            let path = expand(template);
            assert_eq!((pod_uid(&path), container_id(&path)), (None, Some(ID)));
        }
        for template in [
            "/machine.slice/libpod-conmon-ID.scope",
            "/kubepods.slice/kubepods-podU_ID.slice/crio-conmon-ID.scope",
            "/machine.slice/machine-libpod_pod_ID.slice",
        ] {
            assert_eq!(container_id(&expand(template)), None, "{template}");
        }
    }

    #[test]
    fn a_static_pod_has_a_hash_for_a_uid() {
        let hash = &ID[..32];
        let path = format!("/kubepods.slice/kubepods-burstable-pod{hash}.slice");
        assert_eq!(pod_uid(&path).as_deref(), Some(hash));
        assert_eq!(pod_uid("/kubepods.slice/kubepods-burstable.slice"), None);
    }

    #[test]
    fn finds_the_owning_unit() {
        let manager = "/user.slice/user-1000.slice/user@1000.service";
        for (path, expected) in [
            ("/system.slice/nginx.service/workers", Some("nginx.service")),
            ("/system.slice/_cpu.service", Some("cpu.service")),
            ("/machine.slice/vm.scope/init.scope", Some("vm.scope")),
            (manager, Some("user@1000.service")),
            (&format!("{manager}/app.slice/a.service"), Some("a.service")),
            ("/system.slice", None),
            ("/", None),
        ] {
            assert_eq!(unit(path), expected);
        }
    }
}
