//! The entries of a priority queue: one first-in, first-out list for each priority.

use crate::error::{Result, error};
use crate::task::Job;
use std::collections::VecDeque;

const LOWEST: i32 = -64;
const HIGHEST: i32 = 63;

pub struct Ranks {
    lists: Vec<VecDeque<Job>>,
    /// A bit for each list that is not empty.
    occupied: u128,
    pub len: usize,
}

impl Ranks {
    pub fn new() -> Result<Ranks> {
        let mut lists = Vec::new();
        lists.try_reserve_exact(u128::BITS as usize)?;
        lists.resize_with(u128::BITS as usize, VecDeque::new);
        Ok(Ranks { lists, occupied: 0, len: 0 })
    }

    pub fn check(priority: i32) -> Result {
        let is_valid = (LOWEST..=HIGHEST).contains(&priority);
        is_valid.then_some(()).ok_or(error!(Invalid, "priority ({i}) is not between -64 and 63", priority))
    }

    fn rank(priority: i32) -> usize {
        (priority - LOWEST) as usize
    }

    pub fn reserve(&mut self, priority: i32) -> Result {
        Ok(self.lists[Self::rank(priority)].try_reserve(1)?)
    }

    pub fn push(&mut self, job: Job, priority: i32) {
        self.lists[Self::rank(priority)].push_back(job);
        self.occupied |= 1 << Self::rank(priority);
        self.len += 1;
    }

    pub fn pop_most_urgent(&mut self) -> Option<Job> {
        self.pop(self.occupied.checked_ilog2()? as usize)
    }

    /// The oldest entry of the lowest priority, unless that is above `priority`.
    pub fn pop_least_urgent(&mut self, priority: i32) -> Option<Job> {
        self.pop(Some(self.occupied.trailing_zeros() as usize).filter(|&rank| rank <= Self::rank(priority))?)
    }

    fn pop(&mut self, rank: usize) -> Option<Job> {
        let job = self.lists[rank].pop_front()?;
        self.len -= 1;
        if self.lists[rank].is_empty() {
            self.occupied &= !(1 << rank);
        }
        Some(job)
    }

    pub fn sweep(&mut self) {
        (self.occupied, self.len) = (0, 0);
        for (rank, list) in self.lists.iter_mut().enumerate() {
            list.retain(Job::is_alive);
            self.occupied |= u128::from(!list.is_empty()) << rank;
            self.len += list.len();
        }
    }

    pub fn release_spare_memory(&mut self, most: usize) {
        self.lists
            .iter_mut()
            .filter(|list| list.is_empty() && list.capacity() > most)
            .for_each(|list| *list = VecDeque::new());
    }
}
