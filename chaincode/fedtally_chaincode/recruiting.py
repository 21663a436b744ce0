"""Publishing a task and gathering its members."""

from msgspec.structs import replace

from fedtally_chaincode.accounts import ensure_account, move
from fedtally_chaincode.context import Context
from fedtally_chaincode.settlement import MOST_MOVES, end, settle
from fedtally_chaincode.state import Account, Beacon, Publications
from fedtally_chaincode.transaction import transaction
from fedtally_protocol import fixed_point, probes, reputation, sharing
from fedtally_protocol.record import PROTOCOL, AccountId, Text
from fedtally_protocol.stub import Refusal, require
from fedtally_protocol.task import Materials, Member, Payout, Phase, Settlement, Task, Validator
from fedtally_protocol.terms import DAY, LEAST_MEMBERS, LEAST_VALIDATORS, MOST_MEMBERS, RowCount, Terms

MAX_NAME = 64
MOST_RUNNING = 32
MOST_IN_A_DAY = 200
"""Of one organisation's tasks. Every node reads each running task, and a listing reads them all."""
MOST_ALIKE = 8
"""Of one organisation's offers for a task, from accounts that begin with the same three digits."""


@transaction
def publish_task(ctx: Context, terms: Terms, materials: Materials) -> None:
    """Post a task, and move its budget to escrow."""
    require(
        ctx.tasks.get(terms.name) is None, f"the channel already has a task named {terms.name}: choose another name"
    )
    if terms.store:
        ctx.store.require(f"task {terms.name}")
    _count_publication(ctx, terms.name)
    probes.projections(terms, materials.size)
    scale = fixed_point.budget(terms, materials.size, terms.requires.members, 1, 1)
    beacon, candidates = _candidates(ctx)
    seating = sharing.seating(terms, len(candidates))
    for blob in (materials.recipe, materials.weights, materials.screening.rows, materials.scoring.rows):
        ctx.take(terms, blob, "the task's materials")

    ensure_account(ctx)
    move(ctx, ctx.caller, -terms.budget, "budget to escrow", terms.name)
    task = Task(
        protocol=PROTOCOL,
        serial=(ctx.serial.get() or 0) + 1,
        context=f"{ctx.invocation.channel}/{ctx.invocation.tx_id}",
        terms=terms,
        materials=materials,
        publisher=ctx.caller,
        publisher_organisation=ctx.organisation,
        deadline=ctx.now + terms.times.deadline * 1000,
        beacon=beacon.value,
        candidates=candidates,
        seating=seating,
        scale=scale,
    )
    ctx.put(ctx.serial, task.serial)
    ctx.put(ctx.tasks, task, task.name)
    ctx.put(ctx.running, tuple(candidates), task.name)
    ctx.announce(task.name)


def _count_publication(ctx: Context, name: str) -> None:
    earlier, today = ctx.publications.get(ctx.organisation) or Publications(), ctx.now // (1000 * DAY)
    running = [each for each in earlier.running if ctx.running.get(each) is not None]
    # Claimed times can go backwards around midnight, which must not start the count again.
    count = earlier.count if today <= earlier.day else 0
    require(len(running) < MOST_RUNNING, f"{ctx.organisation} has {MOST_RUNNING} tasks running: let one end first")
    require(count < MOST_IN_A_DAY, f"{ctx.organisation} has published {MOST_IN_A_DAY} tasks today: wait until tomorrow")
    ctx.put(ctx.publications, Publications(max(today, earlier.day), count + 1, (*running, name)), ctx.organisation)


def _candidates(ctx: Context) -> tuple[Beacon, dict[str, Validator]]:
    """A key counts only under a beacon made after it, so that nobody can search for a lucky one."""
    beacon = ctx.beacon.get() or Beacon()
    staked = {name: seat for name, seat in ctx.validators.under().items() if seat.stands}
    if sum(seat.key_epoch < beacon.epoch for seat in staked.values()) < LEAST_VALIDATORS:
        # No draw can make the next beacon, as at the channel's first task, so this transaction does.
        beacon = Beacon(ctx.invocation.tx_id.encode(), beacon.epoch + 1)
        ctx.put(ctx.beacon, beacon)
    return beacon, {name: seat for name, seat in staked.items() if seat.key_epoch < beacon.epoch}


@transaction
def cancel_task(ctx: Context, name: str) -> None:
    """Withdraw a task that has not started, and return its budget and any deposits."""
    task = ctx.running_task(name)
    require(ctx.caller == task.publisher, "only the publisher can cancel a task")
    require(task.phase is Phase.RECRUITING, f"task {name} has started, and ends by its deadline at the latest")

    cancelled = Settlement(
        dict.fromkeys(ctx.admitted(task), Payout(None, 0)), {}, task.terms.budget, "the publisher cancelled the task"
    )
    ctx.put(ctx.tasks, end(ctx, task, cancelled, Phase.CANCELLED), name)


@transaction
def offer(ctx: Context, name: str, member_name: str, rows: RowCount, resources: Text) -> None:
    """Ask to be admitted. An offer can be changed until it is."""
    task = ctx.running_task(name)
    require(ctx.members.get(name, ctx.caller) is None, f"this account is already a member of task {name}")
    require(
        0 < len(member_name) <= MAX_NAME and member_name.isprintable() and member_name == member_name.strip(),
        f"a member's name is 1 to {MAX_NAME} printable characters, with no space at either end",
    )
    require(not resources or resources.isprintable(), "a member's resources are one line of printable text")
    if cause := unmet(task, ensure_account(ctx), rows, resources):
        raise Refusal(cause)

    if ctx.offers.get(name, ctx.caller) is None:
        # Offers are counted in 4,096 parts, because they would all conflict over one count.
        part = name, ctx.organisation, ctx.caller[:3]
        count = ctx.offer_counts.get(*part) or 0
        require(count < MOST_ALIKE, f"{ctx.organisation} has made too many offers for task {name}")
        ctx.put(ctx.offer_counts, count + 1, *part)
    ctx.put(ctx.offers, Member(member_name, ctx.organisation, rows, resources), name, ctx.caller)


def unmet(task: Task, account: Account | None, rows: int, resources: str) -> str | None:
    """Say which of the task's requirements an offer does not meet, if any."""
    if not task.takes_offers:
        return f"task {task.name} has no round left to join"
    account = account or Account("", "")
    requires, deposit, standing = task.terms.requires, task.terms.deposit, account.reputation / reputation.ONE
    lacking = requires.lacking(resources)
    missed = {
        f"{requires.rows:,} rows or more, not {rows:,}": rows < requires.rows,
        f"a reputation of {requires.reputation}, and this account's is {standing:.2f}": standing < requires.reputation,
        f"{', '.join(lacking)}: if you have that, say so with --resources": bool(lacking),
        f"a deposit of {deposit:,} credits, and this account holds {account.balance:,}": account.balance < deposit,
    }
    causes = "; and for ".join(filter(missed.get, missed))
    return f"task {task.name} asks for {causes}" if causes else None


@transaction
def admit(ctx: Context, name: str, offers: dict[AccountId, RowCount]) -> None:
    """Admit members from the next round on. The rows are named, so that an offer cannot change under the publisher."""
    task = ctx.running_task(name)
    require(ctx.caller == task.publisher, "only the publisher can admit members")
    require(task.takes_offers, f"task {name} has no round left to join")
    require(offers, "name at least one offer to admit")
    require(len(offers) <= MOST_MOVES, f"admit at most {MOST_MOVES} members at a time")
    members = ctx.admitted(task)
    names = {member.name for member in members.values()}
    for account, rows in sorted(offers.items()):
        member = members.get(account) or ctx.offers.get(name, account)
        if member is None:
            raise Refusal(f"account {account} has made no offer for task {name}")
        require(member.first_round is None, f"{member.name} is already a member")
        require(member.rows == rows, f"{member.name} now offers {member.rows:,} rows, not {rows:,}")
        require(member.name not in names, f"two members cannot both be named {member.name}: one must offer again")
        names.add(member.name)
        record = ctx.accounts.need(account)
        require(record.balance >= task.terms.deposit, f"{member.name} no longer holds the deposit: admit the others")
        move(ctx, account, -task.terms.deposit, "deposit", name)
        members[account] = replace(member, first_round=task.round + 1, reputation=record.reputation)
        ctx.put(ctx.members, members[account], name, account)
        ctx.delete(ctx.offers, name, account)
    require(len(members) <= MOST_MEMBERS, f"a task has at most {MOST_MEMBERS:,} members")
    counts = [member.rows for member in members.values()]
    scale = task.scale
    if task.phase is Phase.RECRUITING:
        scale = fixed_point.budget(task.terms, task.materials.size, len(counts), min(counts), max(counts))
    for rows in offers.values():
        scale.check(len(members), rows)

    ctx.put(ctx.tasks, replace(task, admitted=len(members), scale=scale), name)


def close_recruiting(ctx: Context, task: Task) -> Task:
    if task.admitted < LEAST_MEMBERS:
        return settle(ctx, task, f"fewer than {LEAST_MEMBERS} members were admitted in time")
    return task.enter(Phase.DRAW)
