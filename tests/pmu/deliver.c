// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Offers an access to the events on this CPU's counters, as the PMU's interrupt would.

#include <asm/irq_regs.h>
#include <linux/kprobes.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>

#include "testpmu.h"

// What a driver's stack held before it. Fields that nobody writes keep this.
#define GARBAGE 0xa5
// The period of a line that gives none, where the kernel would choose it.
#define DEFAULT_PERIOD 1000

// Modules may not use these three, since real core PMU drivers are built in.
static int (*overflow)(struct perf_event *, struct perf_sample_data *, struct pt_regs *);
static int (*output)(struct perf_event *, struct perf_sample_data *, struct pt_regs *);
static int __percpu *programs_suspended;

int deliver_init(void)
{
	struct kprobe probe = {.symbol_name = "kallsyms_lookup_name"};
	unsigned long (*lookup)(const char *name);
	int error = register_kprobe(&probe);

	if (error)
		return error;
	lookup = (void *)probe.addr;
	unregister_kprobe(&probe);
	overflow = (void *)lookup("perf_event_overflow");
	output = (void *)lookup("perf_event_output");
	programs_suspended = (int __percpu *)lookup("bpf_prog_active");
	return overflow && output && programs_suspended ? 0 : -ENOENT;
}

static u64 instruction_of(const struct access *access)
{
	return access->ip ?: (in_hardirq() ? get_irq_regs() : task_pt_regs(current))->ip;
}

static bool takes(struct perf_event *event, const struct access *access)
{
	bool in_kernel = is_kernel_address(instruction_of(access));

	if (in_kernel ? event->attr.exclude_kernel : event->attr.exclude_user)
		return false;
	return design_of(event)->driver->counts(event, access);
}

// A user-mode sample keeps the task's real stack, so that call chains can be unwound.
static void make_registers(struct pt_regs *regs, u64 ip)
{
	memset(regs, 0, sizeof(*regs));
	if (is_kernel_address(ip)) {
		perf_fetch_caller_regs(regs);
	} else {
		if (current->mm)
			*regs = *task_pt_regs(current);
		regs->cs = __USER_CS;
	}
	regs->ip = ip;
}

static void interrupt(struct perf_event *event, const struct access *access, u64 period)
{
	const struct driver *driver = design_of(event)->driver;
	struct perf_sample_data data;
	struct pt_regs regs;

	if (driver->drops && driver->drops(event, access)) {
		atomic64_inc(&event->lost_samples);
		return;
	}
	memset(&data, GARBAGE, sizeof(data));
	perf_sample_data_init(&data, 0, period);
	make_registers(&regs, instruction_of(access));
	if (driver->fill)
		driver->fill(event, access, &data, &regs);
	// This stands for the page walk that the kernel does before the program, though not in 6.1.
	if (!LINUX_6_1 && access->phys && (event->attr.sample_type & PERF_SAMPLE_PHYS_ADDR)) {
		data.phys_addr = access->phys;
		data.sample_flags |= PERF_SAMPLE_PHYS_ADDR;
	}

	if (driver->bypasses && driver->bypasses(event)) {
		stats_count(BYPASSED);
		output(event, &data, &regs);
		return;
	}
	if (event->prog && this_cpu_read(*programs_suspended)) {
		stats_count(BLINDED);
	} else {
		stats_count(DELIVERED);
		if (event->prog)
			stats_tally(access, period);
	}
	if (overflow(event, &data, &regs)) {
		stats_count(THROTTLED);
		event->pmu->stop(event, 0);
	}
}

static void sample(struct perf_event *event, const struct access *access, u64 period)
{
	const struct driver *driver = design_of(event)->driver;

	event->hw.last_period = period;
	if (!driver->record) {
		interrupt(event, access, period);
	} else if (driver->record(event, access, instruction_of(access))) {
		stats_count(DELIVERED);
		stats_tally(access, period);
	} else {
		stats_count(MISSED);
	}
}

// The line is one sample, whatever the event's rate.
static void sample_once(struct perf_event *event, const struct access *access)
{
	u64 period = event->hw.sample_period;

	if (event->attr.freq || !period)
		period = access->period ?: DEFAULT_PERIOD;
	local64_add(period, &event->count);
	if (!is_sampling_event(event))
		return;
	sample(event, access, period);
	// The kernel would raise the period without end, trying to slow a rate that ignores it.
	event->hw.sample_period = period;
}

// The line is many accesses, and the event's period decides how many become samples.
static void count_down(struct perf_event *event, const struct access *access)
{
	struct hw_perf_event *counter = &event->hw;
	u64 remaining = access->accesses;

	while (remaining && !(counter->state & PERF_HES_STOPPED)) {
		s64 left = local64_read(&counter->period_left);
		u64 step;

		if (left <= 0) {
			left = counter->last_period = counter->sample_period;
			local64_set(&counter->period_left, left);
		}
		step = is_sampling_event(event) ? min_t(u64, remaining, left) : remaining;
		remaining -= step;
		local64_add(step, &event->count);
		if (is_sampling_event(event) && !local64_sub_return(step, &counter->period_left))
			sample(event, access, counter->last_period);
	}
}

// Interrupts are off.
void deliver_now(const struct access *access)
{
	struct scheduled *here = this_cpu_ptr(&scheduled);
	bool taken = false;

	stats_count(OFFERED);
	for (int index = 0; index < here->count; index++) {
		struct perf_event *event = here->events[index];

		if ((event->hw.state & PERF_HES_STOPPED) || !takes(event, access))
			continue;
		taken = true;
		if (access->accesses)
			count_down(event, access);
		else
			sample_once(event, access);
	}
	if (!taken)
		stats_count(MISSED);
}

// Whether throttling or multiplexing would lose the access just now.
static bool would_miss(const struct access *access)
{
	struct scheduled *here = this_cpu_ptr(&scheduled);
	bool taken = false;

	for (int index = 0; index < here->count; index++) {
		struct perf_event *event = here->events[index];

		if (design_of(event)->driver->record)
			return false;
		if (!takes(event, access))
			continue;
		if (event->hw.state & PERF_HES_STOPPED)
			return true;
		taken = true;
	}
	return !taken && counters_awaiting_turn(access);
}

// Unless the access is lossy, waits for its counter, so that a scenario's answer is exact.
int deliver_from_task(const struct access *access)
{
	unsigned long deadline = jiffies + 10 * HZ;

	for (bool delivered = false; !delivered; cond_resched()) {
		if (fatal_signal_pending(current))
			return -EINTR;
		if (time_after(jiffies, deadline))
			return -ETIMEDOUT;
		local_irq_disable();
		delivered = access->lossy || !would_miss(access);
		if (delivered)
			deliver_now(access);
		local_irq_enable();
	}
	return 0;
}
