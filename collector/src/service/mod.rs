//! Running unattended: what keeps a collection going whatever else stops.

mod pause;
mod sinks;
mod spool;
mod supervisor;

pub use pause::Switch;
pub use sinks::Sinks;
pub use supervisor::Supervisor;

/// This machine's name, as summaries give it.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}
