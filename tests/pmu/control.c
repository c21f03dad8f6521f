// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The files under /proc/testpmu, and the timer that plays a script in interrupt context.

#include <linux/cpu.h>
#include <linux/hrtimer.h>
#include <linux/proc_fs.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "testpmu.h"

#define FIELD(name) {#name, offsetof(struct access, name)}
static const struct {
	const char *name;
	size_t offset;
} fields[] = {
	FIELD(op),
	FIELD(event),
	FIELD(ip),
	FIELD(addr),
	FIELD(phys),
	FIELD(data_src),
	FIELD(weight),
	FIELD(ins_lat),
	FIELD(retire_lat),
	FIELD(period),
	FIELD(accesses),
	FIELD(repeat),
	FIELD(lossy),
	FIELD(source),
	FIELD(events),
	FIELD(issue_lat),
	FIELD(translation_lat),
	FIELD(collision),
	FIELD(full),
	FIELD(partial),
};

static int parse_field(struct access *access, char *word)
{
	const char *name = strsep(&word, "=");

	for (int index = 0; word && index < ARRAY_SIZE(fields); index++) {
		if (!strcmp(name, fields[index].name))
			return kstrtou64(word, 0, (void *)access + fields[index].offset);
	}
	return -EINVAL;
}

static int parse_line(struct access *access, char *line)
{
	*access = (struct access){.repeat = 1, .source = ABSENT, .events = ABSENT};
	while (line) {
		char *word = strsep(&line, " ");
		int error = *word ? parse_field(access, word) : 0;

		if (error)
			return error;
	}
	access->op = access->op ?: access->data_src & 0x1f;
	return 0;
}

// Writes may end anywhere, so each open file keeps its unfinished line.
struct reader {
	int (*consume)(const struct access *access);
	size_t length;
	char line[512], chunk[PAGE_SIZE];
};

static int lines_open(struct inode *inode, struct file *file)
{
	struct reader *reader = kzalloc(sizeof(*reader), GFP_KERNEL);

	if (!reader)
		return -ENOMEM;
	reader->consume = pde_data(inode);
	file->private_data = reader;
	return 0;
}

static ssize_t lines_write(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	struct reader *reader = file->private_data;

	size = min(size, sizeof(reader->chunk));
	if (copy_from_user(reader->chunk, text, size))
		return -EFAULT;
	for (size_t index = 0; index < size; index++) {
		struct access access;
		int error;

		if (reader->chunk[index] != '\n') {
			if (reader->length == sizeof(reader->line) - 1)
				return -E2BIG;
			reader->line[reader->length++] = reader->chunk[index];
			continue;
		}
		reader->line[reader->length] = '\0';
		reader->length = 0;
		if (!reader->line[0])
			continue;
		error = parse_line(&access, reader->line) ?: reader->consume(&access);
		if (error)
			return error;
	}
	return size;
}

static int lines_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

static const struct proc_ops lines_ops = {
	.proc_open = lines_open,
	.proc_write = lines_write,
	.proc_release = lines_release,
};

static int fire(const struct access *access)
{
	int error = 0;

	for (u64 turn = 0; turn < access->repeat && !error; turn++)
		error = deliver_from_task(access);
	return error;
}

static DEFINE_MUTEX(timer_lock);
static struct access script[512];
static int script_length;
static u64 interval_us;
static DEFINE_PER_CPU(struct hrtimer, timers);
static DEFINE_PER_CPU(unsigned int, script_position);

static int append_to_script(const struct access *access)
{
	int error = -EBUSY;

	mutex_lock(&timer_lock);
	if (!interval_us && script_length < ARRAY_SIZE(script)) {
		script[script_length++] = *access;
		error = 0;
	}
	mutex_unlock(&timer_lock);
	return error;
}

static enum hrtimer_restart play_next_line(struct hrtimer *timer)
{
	const struct access *access = &script[this_cpu_inc_return(script_position) % script_length];

	for (u64 turn = 0; turn < access->repeat; turn++)
		deliver_now(access);
	hrtimer_forward_now(timer, ns_to_ktime(interval_us * NSEC_PER_USEC));
	return HRTIMER_RESTART;
}

static void start_timer(void *unused)
{
	hrtimer_start(this_cpu_ptr(&timers), ns_to_ktime(interval_us * NSEC_PER_USEC),
		      HRTIMER_MODE_REL_PINNED_HARD);
}

// An interval of 0 stops the timers and empties the script.
static void set_interval(u64 microseconds)
{
	int cpu;

	mutex_lock(&timer_lock);
	for_each_possible_cpu(cpu)
		hrtimer_cancel(&per_cpu(timers, cpu));
	interval_us = microseconds;
	if (!interval_us)
		script_length = 0;
	if (script_length)
		on_each_cpu(start_timer, NULL, true);
	mutex_unlock(&timer_lock);
}

static ssize_t timer_write(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	unsigned int microseconds;
	int error = kstrtouint_from_user(text, size, 0, &microseconds);

	if (error)
		return error;
	set_interval(microseconds);
	return size;
}

static ssize_t reset_write(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	stats_reset();
	return size;
}

static const struct proc_ops timer_ops = {.proc_write = timer_write};
static const struct proc_ops reset_ops = {.proc_write = reset_write};
static struct proc_dir_entry *directory;

int control_init(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		hrtimer_init(&per_cpu(timers, cpu), CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
		per_cpu(timers, cpu).function = play_next_line;
	}
	directory = proc_mkdir("testpmu", NULL);
	if (directory && proc_create_data("fire", 0222, directory, &lines_ops, fire) &&
	    proc_create_data("script", 0200, directory, &lines_ops, append_to_script) &&
	    proc_create("timer", 0200, directory, &timer_ops) &&
	    proc_create("reset", 0200, directory, &reset_ops) &&
	    proc_create_single("stats", 0444, directory, stats_show) &&
	    proc_create_single("events", 0444, directory, counters_show))
		return 0;
	proc_remove(directory);
	return -ENOMEM;
}

void control_exit(void)
{
	proc_remove(directory);
	set_interval(0);
}
