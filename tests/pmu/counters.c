// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The callbacks through which the kernel opens events and puts them on a CPU's few counters.

#include <linux/cgroup.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "testpmu.h"

DEFINE_PER_CPU(struct scheduled, scheduled);

struct opened {
	struct list_head link;
	struct perf_event *event;
};

static LIST_HEAD(opened_events);
static DEFINE_RAW_SPINLOCK(opened_lock);

static bool conflict(struct perf_event *one, struct perf_event *other)
{
	const struct driver *driver = design_of(one)->driver;

	return driver->conflict && driver->conflict(one, other);
}

// A group is scheduled whole, so all of it must fit one unit at once.
static bool group_fits(struct perf_event *event)
{
	struct perf_event *leader = event->group_leader, *sibling;
	int needed = 1;

	if (leader == event || is_software_event(leader) || is_software_event(event))
		return true;
	if (leader->pmu != event->pmu || conflict(event, leader))
		return false;
	needed++;
	for_each_sibling_event(sibling, leader) {
		if (sibling->pmu != event->pmu)
			continue;
		if (conflict(event, sibling))
			return false;
		needed++;
	}
	return needed <= design_of(event)->counters;
}

static void event_destroy(struct perf_event *event)
{
	struct opened *opened = event->pmu_private;
	unsigned long flags;

	raw_spin_lock_irqsave(&opened_lock, flags);
	list_del(&opened->link);
	raw_spin_unlock_irqrestore(&opened_lock, flags);
	kfree(opened);
}

static int event_init(struct perf_event *event)
{
	struct opened *opened;
	unsigned long flags;
	int error;

	if (event->attr.type != event->pmu->type)
		return -ENOENT;
	if (event->cpu >= 0 && !cpumask_test_cpu(event->cpu, &unit_of(event)->cpus))
		return -ENOENT;
	error = design_of(event)->driver->check(event);
	if (error)
		return error;
	if (event->pmu->task_ctx_nr != perf_sw_context && !group_fits(event))
		return -EINVAL;

	opened = kzalloc(sizeof(*opened), GFP_KERNEL);
	if (!opened)
		return -ENOMEM;
	opened->event = event;
	event->pmu_private = opened;
	event->destroy = event_destroy;
	raw_spin_lock_irqsave(&opened_lock, flags);
	list_add_tail(&opened->link, &opened_events);
	raw_spin_unlock_irqrestore(&opened_lock, flags);
	return 0;
}

static void event_start(struct perf_event *event, int flags)
{
	const struct driver *driver = design_of(event)->driver;

	if (!driver->start || driver->start(event))
		event->hw.state = 0;
	perf_event_update_userpage(event);
}

static void event_stop(struct perf_event *event, int flags)
{
	const struct driver *driver = design_of(event)->driver;

	if (driver->stop && !(event->hw.state & PERF_HES_STOPPED))
		driver->stop(event);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static int event_add(struct perf_event *event, int flags)
{
	struct scheduled *here = this_cpu_ptr(&scheduled);
	int free = design_of(event)->counters;

	if (!cpumask_test_cpu(smp_processor_id(), &unit_of(event)->cpus))
		return -ENOENT;
	for (int index = 0; index < here->count; index++) {
		struct perf_event *other = here->events[index];

		if (other->pmu == event->pmu && (--free == 0 || conflict(event, other)))
			return -EAGAIN;
	}

	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (flags & PERF_EF_START) {
		event_start(event, PERF_EF_RELOAD);
		if (event->hw.state & PERF_HES_STOPPED)
			return -EINVAL;
	}
	here->events[here->count++] = event;
	return 0;
}

static void event_del(struct perf_event *event, int flags)
{
	struct scheduled *here = this_cpu_ptr(&scheduled);

	event_stop(event, PERF_EF_UPDATE);
	for (int index = 0; index < here->count; index++) {
		if (here->events[index] == event) {
			here->events[index] = here->events[--here->count];
			break;
		}
	}
	perf_event_update_userpage(event);
}

// The count is always current: each access is added as it is offered.
static void event_read(struct perf_event *event)
{
}

#if LINUX_6_1
static int runs_here(struct perf_event *event)
{
	return cpumask_test_cpu(smp_processor_id(), &unit_of(event)->cpus);
}
#else
static bool skips_cpu(struct pmu *pmu, int cpu)
{
	return !cpumask_test_cpu(cpu, &container_of(pmu, struct unit, pmu)->cpus);
}
#endif

void counters_adapt(struct unit *unit)
{
	const struct driver *driver = unit->design->driver;

	unit->pmu = (struct pmu){
		.module = THIS_MODULE,
		.capabilities = driver->capabilities,
		.task_ctx_nr = driver->no_task_events ? perf_invalid_context : perf_hw_context,
		.event_init = event_init,
		.add = event_add,
		.del = event_del,
		.start = event_start,
		.stop = event_stop,
		.read = event_read,
	};
#if LINUX_6_1
	// Without this only the first PMU since boot may have task events.
	unit->pmu.capabilities |= PERF_PMU_CAP_HETEROGENEOUS_CPUS;
	unit->pmu.filter_match = runs_here;
#else
	unit->pmu.filter = skips_cpu;
#endif
	if (driver->adapt)
		driver->adapt(&unit->pmu);
}

static bool is_enabled(struct perf_event *event)
{
	return event->ctx && event->state >= PERF_EVENT_STATE_INACTIVE &&
	       event->group_leader->state >= PERF_EVENT_STATE_INACTIVE;
}

static bool covers_current(struct perf_event *event)
{
	int cpu = smp_processor_id();

	if ((event->cpu >= 0 && event->cpu != cpu) || !cpumask_test_cpu(cpu, &unit_of(event)->cpus))
		return false;
	if (event->cgrp)
		return cgroup_is_descendant(perf_cgroup_from_task(current, NULL)->css.cgroup,
					    event->cgrp->css.cgroup);
	return !event->ctx->task || event->ctx->task == current;
}

// Whether an event that would count `access` is enabled but multiplexed out. Interrupts are off.
bool counters_awaiting_turn(const struct access *access)
{
	struct opened *opened;
	bool awaiting = false;

	raw_spin_lock(&opened_lock);
	list_for_each_entry(opened, &opened_events, link) {
		struct perf_event *event = opened->event;

		awaiting |= event->state == PERF_EVENT_STATE_INACTIVE && is_enabled(event) &&
			    covers_current(event) &&
			    design_of(event)->driver->counts(event, access);
	}
	raw_spin_unlock(&opened_lock);
	return awaiting;
}

// One line of JSON for each open event, as the driver sees it.
int counters_show(struct seq_file *file, void *unused)
{
	struct opened *opened;

	raw_spin_lock_irq(&opened_lock);
	list_for_each_entry(opened, &opened_events, link) {
		struct perf_event *event = opened->event;
		struct perf_event_attr *attr = &event->attr;

		seq_printf(file, "{\"pmu\":\"%s\",\"cpu\":%d,\"sampling\":%d,\"enabled\":%d,",
			   event->pmu->name, event->cpu, is_sampling_event(event),
			   is_enabled(event));
		seq_printf(file, "\"program\":%d,\"task\":%d,\"cgroup\":%d,", !!event->prog,
			   !!(event->attach_state & PERF_ATTACH_TASK), !!event->cgrp);
		seq_printf(file, "\"config\":%llu,\"config1\":%llu,\"config2\":%llu,", attr->config,
			   attr->config1, attr->config2);
		seq_printf(file, "\"precise_ip\":%d,\"sample_type\":%llu,\"%s\":%llu}\n",
			   attr->precise_ip, attr->sample_type, attr->freq ? "freq" : "period",
			   attr->sample_period);
	}
	raw_spin_unlock_irq(&opened_lock);
	return 0;
}
