/*
 * The wall acts on the marks that the eBPF programs leave, and lets nothing else by. It uses no
 * conntrack: every packet stands on its own mark.
 *
 *     table inet hutch {
 *         chain prerouting {  # policy drop, as in all four
 *             meta mark & PASS != 0  tproxy ip to 127.0.0.1:(the low half of ip saddr)  accept
 *             meta l4proto tcp  reject with tcp reset
 *             reject with icmpx port-unreachable
 *         }
 *         chain input   { meta mark & PASS != 0  accept }
 *         chain forward { }
 *         chain output  { meta mark & (PASS | REJECT) != 0  oif != lo  accept }
 *     }
 *
 * tproxy does not match when nothing listens, so a slot whose gate has gone rejects everything. It
 * takes a capability to set a mark, so a VMM in the namespace can send nothing but through its TAP.
 */
#include "net/wall.h"

#include "base/buf.h"
#include "base/mem.h"
#include "bpf/filter.h"
#include "net/link.h"
#include "net/netlink.h"

#include <netinet/ip.h>

#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#define TABLE "hutch"

struct batch {
    struct buf messages;
    size_t last;             /* where the latest message starts */
    const char *chain;       /* the latest, which rules are added to */
    struct nftnl_rule *rule; /* the one being put together */
};

static void append(struct batch *batch, const struct nlmsghdr *message)
{
    batch->last = batch->messages.size;
    buf_append(&batch->messages, message, message->nlmsg_len);
}

#define begin(type, flags)                                                                         \
    nftnl_nlmsg_build_hdr((char *)netlink_buffer(), type, NFPROTO_INET, flags, 0)

static void put_table(struct batch *batch, uint16_t type)
{
    struct nlmsghdr *message = begin(type, 0);
    struct nftnl_table *table = mem_check(nftnl_table_alloc());

    nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    nftnl_table_nlmsg_build_payload(message, table);
    nftnl_table_free(table);
    append(batch, message);
}

static void put_chain(struct batch *batch, const char *name, enum nf_inet_hooks hook)
{
    struct nlmsghdr *message = begin(NFT_MSG_NEWCHAIN, NLM_F_CREATE);
    struct nftnl_chain *chain = mem_check(nftnl_chain_alloc());

    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "filter");
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, 0);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, NF_DROP);
    nftnl_chain_nlmsg_build_payload(message, chain);
    nftnl_chain_free(chain);
    append(batch, message);
    batch->chain = name;
}

/* Adds an expression to the rule, which owns it. */
static struct nftnl_expr *add(struct batch *batch, const char *kind)
{
    struct nftnl_expr *expr = mem_check(nftnl_expr_alloc(kind));

    if (!batch->rule)
        batch->rule = mem_check(nftnl_rule_alloc());
    nftnl_rule_add_expr(batch->rule, expr);
    return expr;
}

static void end_rule(struct batch *batch)
{
    struct nlmsghdr *message = begin(NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND);
    struct nftnl_rule *rule = take_ptr(batch->rule);

    nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, batch->chain);
    nftnl_rule_nlmsg_build_payload(message, rule);
    nftnl_rule_free(rule);
    append(batch, message);
}

static void load_meta(struct batch *batch, enum nft_meta_keys key)
{
    struct nftnl_expr *meta = add(batch, "meta");

    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
}

static void compare(struct batch *batch, enum nft_cmp_ops op, const void *value, uint32_t size)
{
    struct nftnl_expr *cmp = add(batch, "cmp");

    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_OP, op);
    nftnl_expr_set(cmp, NFTNL_EXPR_CMP_DATA, value, size);
}

static void if_marked(struct batch *batch, uint32_t bits)
{
    const uint32_t zero = 0;
    struct nftnl_expr *mask;

    load_meta(batch, NFT_META_MARK);
    mask = add(batch, "bitwise");
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_LEN, sizeof(bits));
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_MASK, bits);
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_XOR, zero);
    compare(batch, NFT_CMP_NEQ, &zero, sizeof(zero));
}

static void if_tcp(struct batch *batch)
{
    load_meta(batch, NFT_META_L4PROTO);
    compare(batch, NFT_CMP_EQ, &(uint8_t){IPPROTO_TCP}, sizeof(uint8_t));
}

static void if_not_to_loopback(struct batch *batch)
{
    load_meta(batch, NFT_META_OIF);
    compare(batch, NFT_CMP_NEQ, &(uint32_t){LINK_LOOPBACK}, sizeof(uint32_t));
}

static void divert_to_gate(struct batch *batch)
{
    struct nftnl_expr *address = add(batch, "immediate");
    struct nftnl_expr *port = add(batch, "payload");
    struct nftnl_expr *tproxy = add(batch, "tproxy");

    nftnl_expr_set_u32(address, NFTNL_EXPR_IMM_DREG, NFT_REG_1);
    nftnl_expr_set_u32(address, NFTNL_EXPR_IMM_DATA, htonl(INADDR_LOOPBACK));

    nftnl_expr_set_u32(port, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_2);
    nftnl_expr_set_u32(port, NFTNL_EXPR_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
    nftnl_expr_set_u32(port, NFTNL_EXPR_PAYLOAD_OFFSET,
                       offsetof(struct iphdr, saddr) + sizeof(in_port_t));
    nftnl_expr_set_u32(port, NFTNL_EXPR_PAYLOAD_LEN, sizeof(in_port_t));

    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_IPV4);
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_1);
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_2);
}

static void then_accept(struct batch *batch)
{
    struct nftnl_expr *verdict = add(batch, "immediate");

    nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_VERDICT, NF_ACCEPT);
    end_rule(batch);
}

static void then_reject(struct batch *batch, enum nft_reject_types with)
{
    struct nftnl_expr *reject = add(batch, "reject");

    nftnl_expr_set_u32(reject, NFTNL_EXPR_REJECT_TYPE, with);
    if (with == NFT_REJECT_ICMPX_UNREACH)
        nftnl_expr_set_u8(reject, NFTNL_EXPR_REJECT_CODE, NFT_REJECT_ICMPX_PORT_UNREACH);
    end_rule(batch);
}

static void put_rules(struct batch *batch)
{
    put_chain(batch, "prerouting", NF_INET_PRE_ROUTING);
    if_marked(batch, FILTER_MARK_PASS);
    divert_to_gate(batch);
    then_accept(batch);
    if_tcp(batch);
    then_reject(batch, NFT_REJECT_TCP_RST);
    then_reject(batch, NFT_REJECT_ICMPX_UNREACH);

    put_chain(batch, "input", NF_INET_LOCAL_IN);
    if_marked(batch, FILTER_MARK_PASS);
    then_accept(batch);

    put_chain(batch, "forward", NF_INET_FORWARD);

    put_chain(batch, "output", NF_INET_LOCAL_OUT);
    if_marked(batch, FILTER_MARK_PASS | FILTER_MARK_REJECT);
    if_not_to_loopback(batch);
    then_accept(batch);
}

int wall_raise(struct error *err)
{
    struct batch batch = {0};
    int result = 0;

    append(&batch, nftnl_batch_begin((char *)netlink_buffer(), 0));
    put_table(&batch, NFT_MSG_NEWTABLE); /* so that there is one to delete */
    put_table(&batch, NFT_MSG_DELTABLE);
    put_table(&batch, NFT_MSG_NEWTABLE);
    put_rules(&batch);
    ((struct nlmsghdr *)(batch.messages.data + batch.last))->nlmsg_flags |= NLM_F_ACK;
    append(&batch, nftnl_batch_end((char *)netlink_buffer(), 0));

    if (netlink_exchange(NETLINK_NETFILTER, batch.messages.data, batch.messages.size, NULL, NULL))
        result = error_sys(err, "cannot load the nftables rules, which need the kernel's "
                                "nf_tables, nft_tproxy and nft_reject_inet");
    buf_fini(&batch.messages);
    return result;
}
