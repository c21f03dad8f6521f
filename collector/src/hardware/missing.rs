//! Why a host has no memory PMU.

use super::Host;

impl Host {
    /// The likely cause and the fix, and what was looked for.
    pub fn why_no_memory_pmu(&self) -> String {
        let flags = self.cpu_info("flags").unwrap_or_default();
        let has_flag = |wanted| flags.split(' ').any(|flag| flag == wanted);
        let (missing, on_metal) = match self.cpu_info("vendor_id").as_deref() {
            Some("GenuineIntel") => (
                "no cpu PMU lists mem-loads",
                "PEBS is off, or the kernel is older than this CPU",
            ),
            Some("AuthenticAMD" | "HygonGenuine") if has_flag("ibs") => (
                "there is no ibs_op PMU",
                "the CPU has IBS but its driver did not start: see dmesg, and the IBS setting in \
                 firmware",
            ),
            Some("AuthenticAMD" | "HygonGenuine") => (
                "there is no ibs_op PMU",
                "IBS is probably switched off in firmware: enable it in the BIOS setup",
            ),
            _ if self.cpu_info("CPU implementer").is_some() => (
                "there is no arm_spe PMU",
                "try `modprobe arm_spe_pmu`; the driver also needs kpti=off and SPE enabled in \
                 firmware, and most virtual machines hide it",
            ),
            _ => (
                "no PMU offers mem-loads, IBS or SPE",
                "the CPU, the firmware or a hypervisor does not provide one",
            ),
        };
        let cause = match has_flag("hypervisor") {
            true if missing.contains("ibs_op") => {
                "this is a virtual machine, and most hide it (on bare metal, enable IBS in firmware)"
            }
            true => "this is a virtual machine, and most hide it",
            false => on_metal,
        };
        format!("this host cannot sample memory accesses: {missing}; {cause}")
    }
}
