<addresses xmlns="urn:activemq:core">
  <address name="orders">
    <anycast>
      <queue name="orders.large" max-consumers="2"><filter string="total &gt; 100"/></queue>
    </anycast>
  </address>
  <address name="news"><multicast/></address>
</addresses>
