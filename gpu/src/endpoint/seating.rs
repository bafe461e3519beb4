//! Which clients the overlapped polls read, and with which lanes.
//!
//! Up to eight clients have a *seat*, which is an equal share of the polling warp's lanes. A client gets one when its doorbell
//! rings, and loses it when it has not been served for a while. If more than eight are waiting, they take turns.

use core::cell::Cell;

use dwell_shared::mailbox::MAX_CLIENTS;

use crate::hardware;
use crate::primitives::WARP;

const LANES: u32 = WARP as u32;
/// The most clients that have seats. Each then has the four lanes that it takes to read a line.
const SEATS: u32 = 8;
/// Stands for the client of a lane that is in no seat.
pub const EMPTY: u8 = u8::MAX;

const _: () = assert!(MAX_CLIENTS == 2 * WARP, "each lane looks after two clients");

/// Its lanes call each method together. Those that write one field write the same value, and vote between reading and writing it.
#[repr(C)]
pub struct Seating {
    /// A bit for each client that has a seat.
    seated: Cell<u64>,
    /// Each lane's client.
    clients: [Cell<u8>; WARP],
    /// Each seat's client.
    seats: [Cell<u8>; SEATS as usize],
    /// Whether each client has been served since the idle ones last lost their seats.
    is_served: [Cell<bool>; MAX_CLIENTS],
}

/// A bit for each client that `is_in`. Each lane asks about two.
#[inline(always)]
pub fn clients(is_in: impl Fn(u32) -> bool) -> u64 {
    let lane = hardware::lane() as u32 % LANES;
    let [low, high] = [is_in(lane), is_in(lane + LANES)];
    u64::from(hardware::ballot(low)) | u64::from(hardware::ballot(high)) << LANES
}

/// The first of some clients from `start` on, going round.
#[inline(always)]
pub fn first_from(start: u32, clients: u64) -> u32 {
    let later = clients.rotate_right(start);
    (start + count(later.wrapping_sub(1) & !later)) % MAX_CLIENTS as u32
}

#[inline(always)]
fn count(clients: u64) -> u32 {
    // In halves, since Rust-CUDA miscounts the bits of a 64-bit integer.
    (clients as u32).count_ones() + ((clients >> 32) as u32).count_ones()
}

/// How many of some clients come before `client`, counting from `start` and going round.
#[inline(always)]
fn rank(clients: u64, start: u32, client: u32) -> u32 {
    count(clients.rotate_right(start) & ((1 << (client.wrapping_sub(start) % MAX_CLIENTS as u32)) - 1))
}

impl Seating {
    /// Gives one client all the lanes.
    #[inline(always)]
    pub fn start_with(&self, client: u32) {
        let lane = hardware::lane() % WARP;
        self.seated.set(1 << client);
        self.clients[lane].set(client as u8);
        self.is_served[lane].set(false);
        self.is_served[lane + WARP].set(false);
    }

    /// A lane's client, or [`EMPTY`].
    #[inline(always)]
    pub fn client_of(&self, lane: u32) -> u8 {
        self.clients[lane as usize % WARP].get()
    }

    #[inline(always)]
    pub fn seated(&self) -> u64 {
        self.seated.get()
    }

    #[inline(always)]
    pub fn note_served(&self, client: u32) {
        self.is_served[client as usize % MAX_CLIENTS].set(true);
    }

    /// The clients that have been served since the last call.
    #[inline(always)]
    pub fn take_served(&self) -> u64 {
        clients(|client| self.is_served[client as usize].take())
    }

    /// Seats the clients that are `waiting`, of which there must be some, and if there is room those that are `expected`. They
    /// are in order from `start` on. Gives the lanes in each seat, unless nothing has changed.
    #[inline(always)]
    pub fn reseat(&self, waiting: u64, expected: u64, start: u32) -> Option<u32> {
        let lane = hardware::lane() as u32 % LANES;
        let candidates = if count(waiting | expected) <= SEATS { waiting | expected } else { waiting };
        let earlier = self.seated.get();
        let seated = clients(|client| {
            let seat = rank(candidates, start, client);
            let is_seated = (candidates >> client & 1 != 0) & (seat < SEATS);
            if is_seated {
                self.seats[seat as usize].set(client as u8);
            }
            is_seated
        });
        hardware::warp_barrier();
        let taken = count(seated);
        let width = LANES >> (u32::BITS - taken.saturating_sub(1).leading_zeros()).min(SEATS.ilog2());
        let client = |seat: u32| self.seats[(seat % SEATS) as usize].get();
        self.seated.set(seated);
        if seated != earlier {
            let seat = lane >> width.trailing_zeros();
            self.clients[lane as usize].set(if seat < taken { client(seat) } else { EMPTY });
        }
        hardware::warp_barrier();
        (seated != earlier).then_some(width)
    }
}

#[test]
fn clients_are_counted_round_from_any_start() {
    let waiting = [0, 31, 32, 40, 63];
    let mask = waiting.iter().fold(0, |mask, client| mask | 1 << client);
    assert_eq!(waiting.map(|client| first_from(client + 1, mask)), [31, 32, 40, 63, 0]);
    assert_eq!(waiting.map(|client| rank(mask, 33, client)), [2, 3, 4, 0, 1]);
    assert_eq!([first_from(8, 1 << 7), first_from(64, 1 << 63), first_from(7, 1 << 7)], [7, 63, 7]);
}
