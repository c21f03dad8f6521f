// SPDX-License-Identifier: MIT OR GPL-2.0-only
// AMD IBS op sampling, after arch/x86/events/amd/ibs.c.

#include "testpmu.h"

// The zen5 model has the driver of Linux 6.15 and later, whichever kernel it runs on.
enum {
	NEW_DRIVER = 1,
};

#define L3_MISS_ONLY BIT_ULL(16)
#define COUNT_OPS BIT_ULL(19)

static u64 threshold(struct perf_event *event)
{
	return has_feature(event, NEW_DRIVER) ? event->attr.config1 & 0xfff : 0;
}

static int check(struct perf_event *event)
{
	struct perf_event_attr *attr = &event->attr;
	struct hw_perf_event *counter = &event->hw;
	bool new_driver = has_feature(event, NEW_DRIVER);
	bool software_filter = new_driver && (attr->config2 & 1);
	u64 minimum = new_driver ? 144 : 16;

	if (attr->config & ~(L3_MISS_ONLY | COUNT_OPS) || !counter->sample_period)
		return -EINVAL;
	if (attr->exclude_idle || attr->exclude_host || attr->exclude_guest)
		return -EINVAL;
	if (!software_filter && (attr->exclude_user || attr->exclude_kernel || attr->exclude_hv))
		return -EINVAL;
	if (threshold(event) && (threshold(event) < 128 || threshold(event) > 2048))
		return -EINVAL;
	if (new_driver && !attr->freq && counter->sample_period < minimum)
		return -EINVAL;
	counter->sample_period = max(round_down(counter->sample_period, 16), minimum);
	counter->last_period = counter->sample_period;
	local64_set(&counter->period_left, counter->sample_period);
	return 0;
}

static u64 level(const struct access *access)
{
	return (union perf_mem_data_src){.val = access->data_src}.mem_lvl;
}

static bool is_load_miss(const struct access *access)
{
	return (access->op & PERF_MEM_OP_LOAD) && !(level(access) & PERF_MEM_LVL_L1);
}

static bool counts(struct perf_event *event, const struct access *access)
{
	u64 near = PERF_MEM_LVL_L1 | PERF_MEM_LVL_LFB | PERF_MEM_LVL_L2 | PERF_MEM_LVL_L3;
	bool is_memory = access->op & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE);

	if (event->attr.exclude_kernel && is_kernel_address(access->addr))
		return false;
	// On Zen 5 a latency threshold turns on the L3 filter too.
	if (((event->attr.config & L3_MISS_ONLY) || threshold(event)) &&
	    (!is_memory || (level(access) & near)))
		return false;
	return !threshold(event) || (is_load_miss(access) && access->weight > threshold(event));
}

static void fill(struct perf_event *event, const struct access *access,
		 struct perf_sample_data *data, struct pt_regs *regs)
{
	u64 wanted = event->attr.sample_type;

	regs->flags |= PERF_EFLAGS_EXACT;
	if (!(access->op & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE)))
		return;
	if (wanted & PERF_SAMPLE_DATA_SRC) {
		data->data_src.val = access->data_src;
		data->sample_flags |= PERF_SAMPLE_DATA_SRC;
	}
	if ((wanted & PERF_SAMPLE_WEIGHT_TYPE) && is_load_miss(access)) {
		if (wanted & PERF_SAMPLE_WEIGHT_STRUCT) {
			data->weight.var1_dw = (u16)access->weight;
			data->weight.var2_w = access->ins_lat;
		} else {
			data->weight.full = (u16)access->weight;
		}
		data->sample_flags |= PERF_SAMPLE_WEIGHT_TYPE;
	}
	if ((wanted & PERF_SAMPLE_ADDR) && access->addr) {
		data->addr = access->addr;
		data->sample_flags |= PERF_SAMPLE_ADDR;
	}
	if ((wanted & PERF_SAMPLE_PHYS_ADDR) && access->phys) {
		data->phys_addr = access->phys;
		data->sample_flags |= PERF_SAMPLE_PHYS_ADDR;
	}
}

static const struct driver ibs = {
	.no_task_events = LINUX_6_1,
	.check = check,
	.counts = counts,
	.fill = fill,
};

// The core PMU beside IBS knows nothing of memory.
static int check_core(struct perf_event *event)
{
	return event->attr.precise_ip ? -EOPNOTSUPP : 0;
}

static bool counts_core(struct perf_event *event, const struct access *access)
{
	return access->event && access->event == event->attr.config;
}

static const struct driver core = {.check = check_core, .counts = counts_core};

static const struct sysfs_file core_files[] = {
	{"format", "event", "config:0-7,32-35"},
	{"format", "umask", "config:8-15"},
	{"caps", "max_precise", "0"},
	{"events", "cpu-cycles", "event=0x76"},
	{"events", "instructions", "event=0xc0"},
	{},
};

static const struct sysfs_file zen4[] = {
	{"format", "cnt_ctl", "config:19"},
	{"format", "l3missonly", "config:16"},
	{"caps", "zen4_ibs_extensions", "1"},
	{},
};

static const struct sysfs_file zen5[] = {
	{"format", "ldlat", "config1:0-11"},
	{"format", "swfilt", "config2:0"},
	{"caps", "ldlat", "1"},
	{},
};

#define CORE(model_)                                                                               \
	.model = model_, .name = "cpu", .driver = &core, .files = {core_files}, .counters = 6
#define IBS(model_) .model = model_, .name = "ibs_op", .driver = &ibs, .counters = 1

const struct design amd_designs[] = {
	{CORE("zen4")},
	{IBS("zen4"), .files = {zen4}},
	{CORE("zen5")},
	{IBS("zen5"), .files = {zen4, zen5}, .features = NEW_DRIVER},
	// IBS switched off in firmware.
	{CORE("zen-no-ibs")},
	{},
};
