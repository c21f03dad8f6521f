// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Arm SPE and its AUX buffer, after drivers/perf/arm_spe_pmu.c, as on a Neoverse N1.

#include <linux/module.h>
#include <linux/vmalloc.h>

#include "testpmu.h"

static bool context = true;
module_param(context, bool, 0444);
MODULE_PARM_DESC(context, "SPE writes context packets, as with CONFIG_PID_IN_CONTEXTIDR");

#define TIMESTAMPS BIT_ULL(0)
#define PHYSICAL_ADDRESSES BIT_ULL(1)
#define PHYSICAL_TIMER BIT_ULL(2)
#define BRANCHES BIT_ULL(32)
#define LOADS BIT_ULL(33)
#define STORES BIT_ULL(34)
// The event bits that the first version of SPE can filter on.
#define FILTERABLE 0xffff0000ff00f0aaULL
#define MIN_INTERVAL 1024
#define ALIGNMENT 64

struct buffer {
	u8 *bytes;
	size_t size;
};

// The stretch of the buffer that the hardware is filling. User space sees none of it until it ends.
struct session {
	struct perf_output_handle handle;
	u8 *start;
	size_t written, room;
	bool open, collided;
};
static DEFINE_PER_CPU(struct session, sessions);

static int check(struct perf_event *event)
{
	struct perf_event_attr *attr = &event->attr;

	if ((attr->config1 & ~FILTERABLE) || attr->exclude_idle)
		return -EOPNOTSUPP;
#if !LINUX_6_1
	if (attr->config3)
		return -EOPNOTSUPP;
#endif
	if (attr->freq)
		return -EINVAL;
	if ((attr->config & (PHYSICAL_ADDRESSES | PHYSICAL_TIMER)) && !perfmon_capable())
		return -EACCES;
	event->hw.flags = context && perfmon_capable();
	return 0;
}

static bool counts(struct perf_event *event, const struct access *access)
{
	struct perf_event_attr *attr = &event->attr;
	u64 kinds = attr->config & (BRANCHES | LOADS | STORES);
	u64 kind = (access->op & PERF_MEM_OP_LOAD ? LOADS : 0) |
		   (access->op & PERF_MEM_OP_STORE ? STORES : 0) |
		   (access->op & PERF_MEM_OP_EXEC ? BRANCHES : 0);

	return (!kinds || (kinds & kind)) && !(attr->config1 & ~access->events) &&
	       access->weight >= (attr->config2 & 0xfff);
}

// The hardware's limit is a whole page: before unread data, after the next wakeup, or the end.
static size_t room_at(const struct perf_output_handle *handle, size_t buffer_size)
{
	u64 head = handle->head, unread = round_down(head + handle->size, PAGE_SIZE);
	u64 limit = min_t(u64, unread, round_down(head, buffer_size) + buffer_size);

	if (handle->wakeup > head)
		limit = min_t(u64, limit, round_up(handle->wakeup, PAGE_SIZE));
	return limit > head ? limit - head : 0;
}

static void pad(struct perf_output_handle *handle, struct buffer *buffer, size_t bytes)
{
	memset(buffer->bytes + handle->head % buffer->size, 0, bytes);
	perf_aux_output_skip(handle, bytes);
}

static bool start(struct perf_event *event)
{
	struct session *session = this_cpu_ptr(&sessions);
	struct perf_output_handle *handle = &session->handle;
	struct buffer *buffer = perf_aux_output_begin(handle, event);

	// Here and not at opening, since an ioctl can change the period.
	event->hw.sample_period =
		round_down(clamp_val(event->hw.sample_period, MIN_INTERVAL, U32_MAX), 256);
	if (!buffer)
		return false;
	pad(handle, buffer, min_t(size_t, -handle->head % ALIGNMENT, handle->size));
	while ((session->room = room_at(handle, buffer->size))) {
		if (session->room >= SPE_MAX_RECORD) {
			session->start = buffer->bytes + handle->head % buffer->size;
			session->written = 0;
			session->open = true;
			return true;
		}
		pad(handle, buffer, session->room);
	}
	// All but one byte is then in use, so the next start is misaligned.
	pad(handle, buffer, handle->size);
	perf_aux_output_flag(handle, PERF_AUX_FLAG_TRUNCATED);
	perf_aux_output_end(handle, 0);
	return false;
}

static void stop(struct perf_event *event)
{
	struct session *session = this_cpu_ptr(&sessions);

	if (session->open)
		perf_aux_output_end(&session->handle, session->written);
	session->open = false;
}

// The driver reads the status register, where collisions are noted, only in this interrupt.
static void buffer_interrupt(struct perf_event *event, bool data_lost)
{
	struct session *session = this_cpu_ptr(&sessions);

	if (session->collided)
		perf_aux_output_flag(&session->handle, PERF_AUX_FLAG_COLLISION);
	if (data_lost)
		perf_aux_output_flag(&session->handle,
				     PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL);
	session->collided = false;
	stop(event);
	if (data_lost || !start(event))
		event->pmu->stop(event, PERF_EF_UPDATE);
}

static bool record(struct perf_event *event, const struct access *access, u64 ip)
{
	struct session *session = this_cpu_ptr(&sessions);
	struct spe_options options = {
		.timestamp = event->attr.config & TIMESTAMPS,
		.physical = event->attr.config & PHYSICAL_ADDRESSES,
		.context = event->hw.flags,
	};
	size_t length = 0;

	if (access->collision)
		session->collided = true;
	else
		length = spe_encode(session->start + session->written, access, ip, options);
	session->written += access->partial ? length / 2 : length;
	if (access->partial || access->full || session->room - session->written < SPE_MAX_RECORD)
		buffer_interrupt(event, access->partial);
	return !access->collision && !access->partial;
}

static void *setup_aux(struct perf_event *event, void **addresses, int count, bool overwrite)
{
	struct page **pages = kcalloc(count, sizeof(*pages), GFP_KERNEL);
	struct buffer *buffer = kzalloc(sizeof(*buffer), GFP_KERNEL);

	// The real driver has an overwrite mode too. It loses data silently, so it is refused here.
	if (pages && buffer && count >= 2 && !overwrite) {
		for (int index = 0; index < count; index++)
			pages[index] = virt_to_page(addresses[index]);
		buffer->bytes = vmap(pages, count, VM_MAP, PAGE_KERNEL);
		buffer->size = count * PAGE_SIZE;
	}
	kfree(pages);
	if (buffer && buffer->bytes)
		return buffer;
	kfree(buffer);
	return NULL;
}

static void free_aux(void *buffer)
{
	vunmap(((struct buffer *)buffer)->bytes);
	kfree(buffer);
}

static void adapt(struct pmu *pmu)
{
	pmu->task_ctx_nr = perf_sw_context;
	pmu->setup_aux = setup_aux;
	pmu->free_aux = free_aux;
}

static const struct driver spe = {
	.capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
	.check = check,
	.counts = counts,
	.adapt = adapt,
	.start = start,
	.stop = stop,
	.record = record,
};

static const struct sysfs_file files[] = {
	{"format", "ts_enable", "config:0"},
	{"format", "pa_enable", "config:1"},
	{"format", "pct_enable", "config:2"},
	{"format", "jitter", "config:16"},
	{"format", "branch_filter", "config:32"},
	{"format", "load_filter", "config:33"},
	{"format", "store_filter", "config:34"},
	{"format", "event_filter", "config1:0-63"},
	{"format", "min_latency", "config2:0-11"},
	{"caps", "arch_inst", "1"},
	{"caps", "ernd", "1"},
	{"caps", "count_size", "12"},
	{"caps", "min_interval", __stringify(MIN_INTERVAL)},
	{},
};

const struct design spe_designs[] = {
	{
		.model = "spe",
		.name = "arm_spe_0",
		.driver = &spe,
		.files = {files},
		.cpus_file = "cpumask",
		.counters = 1,
	},
	{},
};
