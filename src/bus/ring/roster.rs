//! Who is attached, and the changes to that: attach, detach, start, stop and giving up.

use std::collections::VecDeque;
use std::mem::{needs_drop, replace, take};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::ledger::Ledger;
use super::seat::{Control, Lease};
use super::store::BlockId;
use super::tail::{CLOSED, Tail, UNHEARD};
use super::{Reader, Ring, Seat, SeatPlan};
use crate::bus::sync::now;
use crate::bus::{BusStats, ListenerStats, Overflow, StartError, log};

/// The state that the turn guards.
pub(super) struct Roster {
    /// In the order of their ids, which is the order they attached in.
    pub(super) members: Vec<Member>,
    next_id: u64,
    pub(super) started: bool,
    /// How many events were accepted in all, once the bus has stopped.
    pub(super) end: Option<u64>,
    /// The sequence number of the open block's first slot.
    pub(super) open_base: u64,
    /// Holds on every block opened before the start, for listeners that are yet to attach.
    pub(super) early: Vec<BlockId>,
    /// Blocks that nobody holds, whose events are yet to be dropped or even stamped.
    pub(super) orphans: VecDeque<BlockId>,
    /// The member that stopped the last sweep; it is likely to stop the next.
    pub(super) laggard: usize,
}

pub(super) struct Member {
    pub(super) seat: Arc<Seat>,
    pub(super) ledger: Ledger,
    pub(super) report_due: bool,
}

impl Member {
    pub(super) fn holds_up_posts(&self) -> bool {
        self.seat.overflow == Overflow::Block && self.ledger.is_open() && !self.seat.has_room()
    }
}

impl Roster {
    pub(super) fn new(first_block: BlockId, blocks: usize) -> Self {
        Self {
            members: Vec::new(),
            next_id: 0,
            started: false,
            end: None,
            open_base: 0,
            early: vec![first_block],
            orphans: VecDeque::with_capacity(blocks),
            laggard: 0,
        }
    }

    fn index_of(&self, seat: &Seat) -> Option<usize> {
        self.members
            .binary_search_by_key(&seat.id, |member| member.seat.id)
            .ok()
    }

    pub(super) fn member(&mut self, seat: &Seat) -> Option<&mut Member> {
        self.index_of(seat).map(|index| &mut self.members[index])
    }

    fn seats(&self) -> Vec<Arc<Seat>> {
        self.members
            .iter()
            .map(|member| Arc::clone(&member.seat))
            .collect()
    }
}

impl<E> Ring<E> {
    /// `None` once the bus has stopped.
    pub(crate) fn attach(self: &Arc<Self>, plan: SeatPlan) -> Option<Reader<E>> {
        let mut seat = Seat::new(plan, self.queue_len);
        self.roster.with(|roster| {
            if roster.end.is_some() {
                return None;
            }
            seat.id = roster.next_id;
            roster.next_id += 1;
            let (hand, start) = if let Some((&first, rest)) = roster.early.split_first() {
                for &block in rest {
                    let _ = seat.queue.push(self.lease(block, 0));
                }
                (self.lease(first, 0), 0)
            } else {
                // Relaxed: it only divides the slots into those before and after, all stamped later.
                let tail = Tail(self.tail.fetch_and(!UNHEARD, Relaxed));
                (
                    self.lease(tail.block(), tail.offset()),
                    self.position_at(roster, tail),
                )
            };
            seat.set_cursor(start);
            let seat = Arc::new(seat);
            let ledger = Ledger::starting_at(start);
            roster.members.push(Member {
                seat: Arc::clone(&seat),
                ledger,
                report_due: false,
            });
            Some(Reader::new(Arc::clone(self), seat, hand, roster.started))
        })
    }

    /// A new hold on a block that the turn's holder knows to be held: the open one, or an early one.
    pub(super) fn lease(&self, block: BlockId, start: usize) -> Lease {
        // Relaxed: as with an `Arc`, the existing hold keeps the block.
        self.store.block(block).holders.fetch_add(1, Relaxed);
        Lease {
            block,
            start: start.min(self.store.block_len),
        }
    }

    /// With no listener left, has posters drop their events: nobody else would.
    fn mark_if_unheard(&self, roster: &Roster) {
        if needs_drop::<E>()
            && roster.started
            && !roster.members.iter().any(|member| member.ledger.is_open())
        {
            // Relaxed: as in `attach`. Every member's end lies before this.
            self.tail.fetch_or(UNHEARD, Relaxed);
        }
    }

    pub(crate) fn start(&self) -> Result<(), StartError> {
        let early = self.roster.with(|roster| {
            if roster.end.is_some() {
                return Err(StartError::Stopped);
            } else if roster.started {
                return Err(StartError::AlreadyStarted);
            }
            roster.started = true;
            self.mark_if_unheard(roster);
            roster
                .members
                .iter()
                .for_each(|member| member.seat.call_attention());
            Ok(take(&mut roster.early))
        })?;
        self.data.signal();
        early
            .into_iter()
            .for_each(|block| self.let_go(block, false));
        self.release_passed_events();
        Ok(())
    }

    /// Refuses all further posts, and tells every listener where its events end. Returns them all.
    pub(crate) fn close(&self) -> Vec<Arc<Seat>> {
        let (seats, holds) = self.roster.with(|roster| {
            let mut holds = take(&mut roster.early);
            if roster.end.is_none() {
                // Relaxed: it only divides the claims into those that count and those that do not.
                let tail = Tail(self.tail.fetch_or(CLOSED, Relaxed));
                let end = self.position_at(roster, tail);
                self.store
                    .block(tail.block())
                    .len
                    .store((end - roster.open_base) as u32, Relaxed);
                holds.push(tail.block());
                (roster.started, roster.end) = (true, Some(end));
                for member in &mut roster.members {
                    member.ledger.close(end);
                    member.report_due = true;
                    member.seat.call_attention();
                }
            }
            (roster.seats(), holds)
        });
        if !holds.is_empty() {
            self.data.signal();
            seats.iter().for_each(|seat| seat.room.signal());
            self.report_drops();
            holds
                .into_iter()
                .for_each(|block| self.let_go(block, false));
        }
        seats
    }

    /// Ends what a listener is owed here and now. It goes on to read up to that end.
    pub(crate) fn detach(&self, seat: &Seat) {
        let detached = self.roster.with(|roster| {
            roster
                .member(seat)
                .filter(|member| member.ledger.is_open())?;
            seat.call_attention();
            // A reader that finds a later event sees the call, and stops short of that event.
            let end = self.position_with_news(roster);
            let member = roster.member(seat)?;
            member.ledger.close(end);
            (member.ledger.detached, member.report_due) = (true, true);
            self.mark_if_unheard(roster);
            Some(())
        });
        if detached.is_some() {
            if seat.has_thread {
                self.data.signal();
            }
            seat.room.signal();
            self.report_drops();
        }
    }

    /// Counts all that a detached or stopped listener is still owed as dropped.
    pub(crate) fn give_up(&self, seat: &Seat) {
        let abandoned = self.roster.with(|roster| {
            let ledger = &mut roster.member(seat)?.ledger;
            let end = ledger.end.filter(|_| !ledger.given_up)?;
            ledger.given_up = true;
            seat.call_attention();
            Some(ledger.balance(seat, end).abandoned)
        });
        self.data.signal();
        // With its account settled, it may still be stuck in the destructors of its last events.
        let cut_short = |control: &Control| abandoned > Some(0) || !control.ended;
        let newly =
            |control: &mut Control| cut_short(control) && !replace(&mut control.given_up, true);
        if seat.announce(newly) {
            log::gave_up(&seat.name, abandoned.unwrap_or(0));
        }
    }

    /// Settles the account of a listener that will read no more. Those that the stop ended stay on the
    /// roster, for its report.
    pub(super) fn unseat(&self, seat: &Seat) {
        self.detach(seat);
        self.roster.with(|roster| {
            let Some(index) = roster.index_of(seat) else {
                return;
            };
            let ledger = &mut roster.members[index].ledger;
            ledger.given_up = true;
            if ledger.detached {
                seat.last_ledger
                    .get_or_init(|| roster.members.remove(index).ledger);
            }
        });
    }

    /// Logs the drops of each listener whose report is due.
    pub(super) fn report_drops(&self) {
        let reports: Vec<_> = self.roster.with(|roster| {
            let position = self.position(roster);
            let report = |member: &mut Member| {
                let counts = take(&mut member.report_due)
                    .then(|| member.ledger.take_unreported(position))??;
                Some((Arc::clone(&member.seat), counts))
            };
            roster.members.iter_mut().filter_map(report).collect()
        });
        for (seat, (new, total)) in reports {
            log::dropped(&seat.name, new, total);
        }
    }

    /// Whether a poster that has waited long for this listener should say so.
    pub(crate) fn may_report_wait(&self, seat: &Seat) -> bool {
        self.roster.with(|roster| {
            roster
                .member(seat)
                .is_some_and(|member| member.ledger.wait_reports.admits(now()))
        })
    }

    pub(crate) fn has_started(&self) -> bool {
        self.roster.with(|roster| roster.started)
    }

    pub(crate) fn accepted(&self) -> u64 {
        self.roster.with(|roster| self.position(roster))
    }

    /// The listeners that a flush answers for.
    pub(crate) fn audience(&self) -> Vec<Arc<Seat>> {
        let is_gone = |member: &Member| member.ledger.detached && member.ledger.given_up;
        self.roster.with(|roster| {
            let members = roster.members.iter().filter(|member| !is_gone(member));
            members.map(|member| Arc::clone(&member.seat)).collect()
        })
    }

    pub(crate) fn listener_stats(&self, seat: &Seat) -> ListenerStats {
        let balance = self.roster.with(|roster| {
            let position = self.position(roster);
            match roster.member(seat) {
                Some(member) => member.ledger.balance(seat, position),
                None => seat
                    .last_ledger
                    .get()
                    .copied()
                    .unwrap_or_default()
                    .balance(seat, position),
            }
        });
        balance.into_stats(seat)
    }

    pub(crate) fn stats(&self) -> BusStats {
        let (accepted, balances): (_, Vec<_>) = self.roster.with(|roster| {
            let position = self.position(roster);
            let balance = |member: &mut Member| {
                (
                    Arc::clone(&member.seat),
                    member.ledger.balance(&member.seat, position),
                )
            };
            (position, roster.members.iter_mut().map(balance).collect())
        });
        let listeners = balances
            .into_iter()
            .map(|(seat, balance)| balance.into_stats(&seat))
            .collect();
        BusStats {
            accepted,
            listeners,
        }
    }
}
