//! Which CPUs, and how much of them, this process may use.
//!
//! `std::thread::available_parallelism` aborts when it cannot allocate, so the control group is read here.

use super::os;
use crate::error::{Result, error};
use arrayvec::ArrayString;
use std::fmt::Write;
use std::io::Read;

/// An affinity mask in the kernel's layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CpuSet(pub(super) [u64; CpuSet::CAPACITY / 64]);

impl CpuSet {
    pub const CAPACITY: usize = 4096;
    pub(super) const EMPTY: CpuSet = CpuSet([0; Self::CAPACITY / 64]);

    pub fn of(cpus: &[usize]) -> Result<CpuSet> {
        let mut set = Self::EMPTY;
        for &cpu in cpus {
            let too_high = error!(Invalid, "CPU number {} is not below {}", cpu, Self::CAPACITY);
            *set.0.get_mut(cpu / 64).ok_or(too_high)? |= 1 << (cpu % 64);
        }
        Ok(set)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }
}

/// The CPUs in the calling thread's affinity mask.
pub fn allowed() -> usize {
    // SAFETY: no preconditions.
    let online = || unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
    os::affinity().map_or_else(online, |set| set.count())
}

/// The lesser of the affinity mask and the control group's quota.
pub fn usable() -> usize {
    within_quota(allowed())
}

/// The lesser of `cpus` and the control group's quota.
pub fn within_quota(cpus: usize) -> usize {
    let mut buffer = [0; 4096];
    let groups = read(format_args!("/proc/self/cgroup"), &mut buffer).unwrap_or_default();
    cpus.min(quota(groups, "/sys/fs/cgroup").unwrap_or(usize::MAX))
}

/// The tightest quota, in whole CPUs rounded up, on the groups in `membership` and their ancestors.
fn quota(membership: &str, root: &str) -> Option<usize> {
    let groups = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let quotas = groups.flat_map(|(controllers, path)| {
        let ancestors = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        ancestors.filter_map(move |path| {
            let (mut first, mut second) = ([0; 64], [0; 64]);
            let (quota, period) = if controllers.is_empty() {
                read(format_args!("{root}{path}/cpu.max"), &mut first)?.split_once(' ')?
            } else if controllers.split(',').any(|name| name == "cpu") {
                (
                    read(format_args!("{root}/cpu{path}/cpu.cfs_quota_us"), &mut first)?,
                    read(format_args!("{root}/cpu{path}/cpu.cfs_period_us"), &mut second)?,
                )
            } else {
                return None;
            };
            // No limit is spelt "max" or "-1", and neither parses.
            let (quota, period): (usize, usize) = (quota.parse().ok()?, period.parse().ok()?);
            Some(quota.div_ceil(period.max(1)).max(1))
        })
    });
    quotas.min()
}

fn read<'a>(path: std::fmt::Arguments<'_>, buffer: &'a mut [u8]) -> Option<&'a str> {
    // The standard library copies a longer path to the heap.
    let mut name = ArrayString::<383>::new();
    name.write_fmt(path).ok()?;
    let length = std::fs::File::open(name.as_str()).ok()?.read(buffer).ok()?;
    Some(std::str::from_utf8(&buffer[..length]).ok()?.trim())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::quota;

    #[test]
    fn the_tightest_quota_of_a_group_and_its_ancestors_wins() {
        let root = std::env::temp_dir().join(format!("futuretask-cgroup-{}", std::process::id()));
        for (file, text) in [
            ("pod/cpu.max", "250000 100000\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("pod/small/cpu.max", "5000 100000\n"),
            ("free/cpu.max", "max 100000\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/old/cpu.cfs_quota_us", "400000\n"),
            ("cpu/old/cpu.cfs_period_us", "100000\n"),
        ] {
            let file = root.join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        let quota = |membership| quota(membership, root.to_str().unwrap());
        assert_eq!(quota("0::/pod/app"), Some(3));
        assert_eq!(quota("0::/pod/small"), Some(1));
        assert_eq!(quota("0::/free"), None);
        assert_eq!(quota("5:memory:/pod\n4:cpu,cpuacct:/old"), Some(4));
        assert_eq!(quota("4:cpu,cpuacct:/\n3:cpuset:/old"), None);
        std::fs::remove_dir_all(&root).unwrap();
    }
}
