//! Interrupts a thread after each instruction, with the processor's trap flag.

use std::arch::asm;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::Once;
use std::time::Duration;

const TRAP_FLAG: i64 = 1 << 8;

/// Runs in the signal handler, with the number of instructions so far. Returns whether to go on.
pub type OnStep = &'static (dyn Fn(u64) -> bool + Sync);

thread_local! {
    static STEPPING: Cell<Option<(OnStep, u64)>> = const { Cell::new(None) };
    static NEXT_OPCODE: Cell<u8> = const { Cell::new(0) };
}

// The linker puts these around the program's own code.
unsafe extern "C" {
    static __executable_start: u8;
    static etext: u8;
}

extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    // SAFETY: the kernel passes the interrupted thread's registers, and restores them from here.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let own_code = (&raw const __executable_start).addr()..(&raw const etext).addr();
    // SAFETY: the thread is about to run this instruction, and code can be read.
    NEXT_OPCODE.set(unsafe { *(registers[libc::REG_RIP as usize] as *const u8) });
    match STEPPING.get() {
        // The C library changes nothing that a post looks at, and its allocator can run for long.
        Some(_) if !own_code.contains(&(registers[libc::REG_RIP as usize] as usize)) => {}
        Some((on_step, step)) if on_step(step) => STEPPING.set(Some((on_step, step + 1))),
        _ => registers[libc::REG_EFL as usize] &= !TRAP_FLAG,
    }
}

/// Interrupts this thread after each instruction from here on. It must not start a thread or exit
/// before `end`, because both block the signal.
pub fn begin(on_step: OnStep) {
    static HANDLER: Once = Once::new();
    // SAFETY: zeroes are a valid `sigaction`, and the handler has the signature that the flag asks for.
    HANDLER.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(libc::SIGTRAP, &action, null_mut()), 0);
    });
    STEPPING.set(Some((on_step, 0)));
    // SAFETY: this changes only the trap flag, and there is a handler for its signal.
    unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
}

/// For `on_step`: whether the next instruction is an atomic read-modify-write.
pub fn is_before_a_locked_instruction() -> bool {
    const LOCK_PREFIX: u8 = 0xf0;
    NEXT_OPCODE.get() == LOCK_PREFIX
}

pub fn end() {
    STEPPING.set(None);
    // SAFETY: this does nothing. It keeps the store above from being moved.
    unsafe { asm!("nop") };
}

/// Interrupts `call` after each instruction.
pub fn during<T>(on_step: &(dyn Fn(u64) -> bool + Sync), call: impl FnOnce() -> T) -> T {
    // SAFETY: the handler forgets it at `end`, which is reached even if `call` panics.
    begin(unsafe { std::mem::transmute::<&(dyn Fn(u64) -> bool + Sync), OnStep>(on_step) });
    let result = catch_unwind(AssertUnwindSafe(call));
    end();
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs `check` in a copy of this process, in which no other thread ever runs again and no interrupted
/// call is resumed. Returns what it did, or `None` if it crashed or used up `limit`.
pub fn in_a_frozen_copy(limit: Duration, check: impl FnOnce() -> u8) -> Option<u8> {
    // SAFETY: the copy leaves by `_exit`. The C library's `fork` is avoided because it takes the
    // allocator's locks, which the interrupted call may hold.
    unsafe {
        let child = libc::syscall(libc::SYS_fork) as libc::pid_t;
        if child == 0 {
            let mut timer: libc::itimerval = std::mem::zeroed();
            timer.it_value.tv_sec = limit.as_secs() as libc::time_t;
            timer.it_value.tv_usec = limit.subsec_micros().into();
            libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0);
            libc::_exit(check().into());
        }
        let mut status = 0;
        let has_ended = child > 0 && libc::waitpid(child, &mut status, 0) == child;
        (has_ended && libc::WIFEXITED(status)).then(|| libc::WEXITSTATUS(status) as u8)
    }
}
